# yaml-language-server: $schema=job.schema.json
# Gemma 2B in bf16 on one 12 GB card. The model is gated: the worker needs HF_TOKEN.
#   trainctl validate configs/gemma-2b-1x12gb.yaml --devices 1x12GiB
name: gemma-2b
model:
  source: google/gemma-2b-it
data:
  train: demo/train.jsonl # Put your own rows here.
  max_length: 4096
lora:
  r: 16
train:
  global_batch_size: 16
resources:
  ranks: 1
  device: cuda
