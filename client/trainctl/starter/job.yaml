# yaml-language-server: $schema=job.schema.json
#
# A traind job. The line above gives editors completion, and help for every key.
# Only model.source and data.train are required. The other keys that are set here have their
# defaults, and those that are commented out are examples. Relative paths start at this file.

# name: support-bot

model:
  source: HuggingFaceTB/SmolLM2-135M-Instruct  # a hub id, or a folder that a worker can read
  dtype: auto                   # auto | bf16 | fp32

data:
  # JSONL, CSV or Parquet. A row is such as {"prompt": "…", "completion": "…"} or {"messages": […]}.
  train: train.jsonl            # or a hub dataset, as OWNER/NAME:SPLIT
  # fields: {prompt: prompt, completion: completion}  # on the right, your own columns' names
  # prompt_format: "Answer this: {prompt}"            # builds the prompt from columns
  # system: You are helpful.    # for rows that have no system prompt
  # eval_fraction: 0.25         # sets rows aside, to measure loss and exact match
                                # (or give those rows a file of their own, with eval: FILE)
  template: auto                # the model's own; or chatml, another model, a .jinja file, none
  # max_length: 2048            # tokens in a row; otherwise the model's context
  overlong: fail                # fail | drop | truncate

lora:
  r: 16
  # alpha: 32                   # otherwise 2 × r
  # dropout: 0.05               # otherwise 0
  target_modules: all-linear    # or a list, such as [q_proj, v_proj]
  # use_dora: true              # DoRA in place of plain LoRA

train:
  # For rows with "chosen" and "rejected" answers, choose dpo, ipo, simpo or orpo; for rows with a true
  # or false "label", kto. Then beta scales the rewards, and sft_weight adds some supervised loss.
  objective: sft
  epochs: 1
  # max_steps: 100              # overrides epochs
  global_batch_size: 16         # rows in a step, over all ranks; micro-batches are planned for you
  # learning_rate: 2.0e-4       # otherwise one that suits the objective; this is that of sft
  schedule: cosine              # constant | linear | cosine
  # warmup_steps: 10            # otherwise 3% of the steps
  # checkpoint_every: 50        # steps; otherwise every five minutes
  seed: 0
  # sample_prompts: ["Where do my own rows go?"]      # answered before and after training

resources:
  # ranks: 2                    # otherwise a private cluster's GPUs, or the fewest that fit
  device: auto                  # auto | cpu | cuda
  # memory_limit: 20GiB         # for each rank; otherwise what is free

output:
  # dir: out                    # otherwise out/<name>-<id>
  merged: false                 # true also writes the base with the adapter added in
  # gguf: true                  # also writes that for llama.cpp and Ollama
