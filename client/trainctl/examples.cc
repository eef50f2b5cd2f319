#include "client/trainctl/examples.h"

#include "absl/strings/str_cat.h"

namespace traind::trainctl {
namespace {

constexpr std::string_view kFirstSteps = R"(Examples:
  trainctl init
  trainctl validate job.yaml
  trainctl submit job.yaml --set train.max_steps=10
  trainctl report JOB)";

// Each starts with its verb. A test parses them all.
constexpr std::string_view kExamples[] = {
    "init",
    "init jobs/support-bot.yaml",
    "submit job.yaml",
    "submit job.yaml --set train.max_steps=10 --set lora.r=8 --overwrite",
    "submit job.yaml --server head:7070 --detach",
    "validate job.yaml",
    "validate job.yaml --devices 8x80GiB",
    "preview job.yaml --rows 2",
    "preview job.yaml --eval",
    "preview job.yaml --json > rows.jsonl",
    "eval job.yaml",
    "eval job.yaml --adapter out/adapter --out predictions.jsonl",
    "get JOB",
    "get JOB --json",
    "watch JOB",
    "watch JOB --json --after 120",
    "wait JOB",
    "logs JOB --follow",
    "deltas JOB",
    "deltas JOB --step 50 --measure b_delta",
    "report JOB",
    "report JOB --out so-far.html --overwrite",
    "compare JOB JOB JOB",
    "compare JOB JOB --metric exact_match",
    "compare SWEEP --out sweep.html",
    "cancel JOB",
    "pause JOB",
    "resume JOB",
    "resume JOB --ranks 4",
    "delete JOB",
    "fetch JOB --out results",
    "fetch JOB --out at-200 --checkpoint 200",
    "list",
    "list --state queued,running --label team=search",
    "list --parent SWEEP",
    "workers --server head:7070",
    "backup --server head:7070 --out backups/monday",
    "token ci --role submitter --tokens-file tokens > ci.token",
    "generate --model OWNER/NAME --prompt Hello",
    "generate --adapter out/adapter --prompt 'What can you do?'",
    "generate --adapter out/adapter --prompts tickets.csv --out answers.jsonl",
    "generate --adapter out/adapter --prompt Hello --temperature 0.8 --samples 4 --seed 1",
    "chat --adapter out/adapter",
    "chat --model OWNER/NAME --system 'Be brief.' --temperature 0.7",
    "merge --adapter out/adapter --out merged",
    "merge --adapter out/adapter --format gguf --dtype q8_0 --out gguf",
    "doctor",
    "doctor --server head:7070 --json",
    "completion bash > ~/.local/share/bash-completion/completions/trainctl",
    "completion zsh > \"${fpath[1]}/_trainctl\"",
    "completion fish > ~/.config/fish/completions/trainctl.fish",
};

}  // namespace

std::string Examples(std::string_view verb) {
  if (verb.empty()) return std::string(kFirstSteps);
  std::string text = "Examples:";
  for (const std::string_view example : kExamples) {
    if (example.substr(0, example.find(' ')) == verb)
      absl::StrAppend(&text, "\n  trainctl ", example);
  }
  return text;
}

}  // namespace traind::trainctl
