# yaml-language-server: $schema=job.schema.json
# The least that a job needs. Everything else has a default: see docs/job.md.
model:
  source: HuggingFaceTB/SmolLM2-135M-Instruct
data:
  train: demo/train.jsonl
