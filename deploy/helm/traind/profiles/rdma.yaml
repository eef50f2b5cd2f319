# GPU nodes that are joined by InfiniBand or RoCE. The nodes must let containers lock any amount of
# memory: see docs/kubernetes.md.
rdma:
  # Change it to the name that `kubectl describe node` shows.
  resource: rdma/rdma_shared_device_a
worker:
  replicas: 2
  env:
    # Otherwise NCCL would fall back to TCP without a word.
    NCCL_NET: IB
    # Ranks first meet over the pod network, which the NetworkPolicy guards.
    NCCL_SOCKET_IFNAME: eth0
    NCCL_DEBUG: WARN
