# yaml-language-server: $schema=job.schema.json
# Llama 3.1 8B, with its frozen base split over four GPUs. The model is gated: the worker needs
# HF_TOKEN. To see whether it fits before you have the cards:
#   trainctl validate configs/llama3-8b-4x24gb.yaml --devices 4x24GiB
name: llama3-8b
model:
  source: meta-llama/Llama-3.1-8B-Instruct
  dtype: bf16
data:
  train: demo/train.jsonl # Put your own rows here.
  eval: demo/eval.jsonl
  max_length: 4096
lora:
  r: 32
  dropout: 0.05
train:
  epochs: 2
  global_batch_size: 32
  learning_rate: 1e-4
resources:
  ranks: 4
  device: cuda
  sharding: full_shard
output:
  merged: true
