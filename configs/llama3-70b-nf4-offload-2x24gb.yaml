# yaml-language-server: $schema=job.schema.json
# Llama 3.1 70B in 4 bits on two 24 GB cards. Each card's half of the base stays in the host's
# memory, so the host needs 48 GiB free. The model is gated: the worker needs HF_TOKEN.
#   trainctl validate configs/llama3-70b-nf4-offload-2x24gb.yaml --devices 2x24GiB
name: llama3-70b-nf4
model:
  source: meta-llama/Llama-3.1-70B-Instruct
  quantization: nf4
data:
  train: demo/train.jsonl # Put your own rows here.
  max_length: 2048
lora:
  r: 16
train:
  global_batch_size: 16
  learning_rate: 1e-4
resources:
  ranks: 2
  device: cuda
  offload: auto # The default: this job would not fit otherwise.
