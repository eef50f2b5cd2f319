# yaml-language-server: $schema=job.schema.json
# Qwen3 0.6B on a CPU, planned to stay within 4 GiB, with adapters on attention only.
model:
  source: Qwen/Qwen3-0.6B
data:
  train: demo/train.jsonl # Put your own rows here.
  max_length: 1024
lora:
  r: 8
  target_modules: [q_proj, k_proj, v_proj, o_proj]
train:
  max_steps: 50
  global_batch_size: 8
resources:
  device: cpu
  memory_limit: 4GiB
