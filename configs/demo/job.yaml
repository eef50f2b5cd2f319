# yaml-language-server: $schema=../job.schema.json
# Teaches a small chat model to answer a request in English with the trainctl command for it.
# The rows are model-written: a few phrasings for each command, filled with random names.
name: demo
model:
  source: HuggingFaceTB/SmolLM2-135M-Instruct
data:
  train: train.jsonl
  eval: eval.jsonl
train:
  epochs: 3
  global_batch_size: 8
  learning_rate: 1e-3
resources:
  ranks: 2
  device: cpu
  sharding: full_shard
output:
  dir: ../../out/demo
