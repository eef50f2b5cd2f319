# yaml-language-server: $schema=job.schema.json
# Llama 3.1 70B in bf16 on four nodes of eight 80 GB cards. Each node holds one copy of the base, so
# only the adapters' gradients cross the network. The model is gated: the worker needs HF_TOKEN.
#   trainctl validate configs/llama3-70b-32x80gb.yaml --devices 32x80GiB
name: llama3-70b
model:
  source: meta-llama/Llama-3.1-70B-Instruct
  dtype: bf16
data:
  train: demo/train.jsonl # Put your own rows here.
  max_length: 8192
lora:
  r: 32
train:
  global_batch_size: 128
  learning_rate: 1e-4
resources:
  ranks: 32
  device: cuda
  sharding: hybrid
