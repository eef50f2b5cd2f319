#!/usr/bin/env bash
# Asks a model two questions that are not in its training data, fine-tunes it, and asks again.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/../.."

model=HuggingFaceTB/SmolLM2-135M-Instruct
prompts=(
  "Please save everything from job 9c4e in the folder keep."
  "Try recipes.yaml for just 15 steps."
)

ask() {
  for prompt in "${prompts[@]}"; do
    echo "> $prompt"
    trainctl generate --model "$model" --device cpu --max-new-tokens 32 --prompt "$prompt" "$@"
    echo
  done
}

printf '== Before\n\n'
ask

printf '== Training on two sharded ranks\n\n'
# The demo brings its own cluster, wherever other jobs go.
env -u TRAIND_SERVER trainctl submit configs/demo/job.yaml --overwrite

printf '\n== After\n\n'
ask --adapter out/demo/adapter
