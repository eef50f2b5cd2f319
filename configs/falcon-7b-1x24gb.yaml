# yaml-language-server: $schema=job.schema.json
# Falcon 7B in bf16 on one 24 GB card.
#   trainctl validate configs/falcon-7b-1x24gb.yaml --devices 1x24GiB
name: falcon-7b
model:
  source: tiiuae/falcon-7b-instruct
data:
  train: demo/train.jsonl # Put your own rows here.
  max_length: 2048
lora:
  r: 16
train:
  global_batch_size: 16
resources:
  ranks: 1
  device: cuda
