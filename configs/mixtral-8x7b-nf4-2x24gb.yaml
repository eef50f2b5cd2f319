# yaml-language-server: $schema=job.schema.json
# Mixtral 8x7B in 4 bits, split over two 24 GB cards, with adapters on attention.
#   trainctl validate configs/mixtral-8x7b-nf4-2x24gb.yaml --devices 2x24GiB
name: mixtral-8x7b
model:
  source: mistralai/Mixtral-8x7B-Instruct-v0.1
  quantization: nf4
data:
  train: demo/train.jsonl # Put your own rows here.
  max_length: 2048
lora:
  r: 16
  target_modules: [q_proj, k_proj, v_proj, o_proj]
train:
  global_batch_size: 16
resources:
  ranks: 2
  device: cuda
