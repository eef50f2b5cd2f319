# Two small workers with no GPU, which fit on one node. It is for trying traind out.
coordinator:
  volume:
    size: 10Gi
  resources:
    requests: {cpu: 100m, memory: 256Mi}
worker:
  replicas: 2
  gpus: 0
  slots: 1
  onePerNode: false
  sharedMemory: 1Gi
  cache:
    persistent: false
    size: 10Gi
  drainSeconds: 120
  resources:
    requests: {cpu: 500m, memory: 2Gi}
    limits: {cpu: 2, memory: 6Gi}
