#ifndef TRAIND_WORKER_RANK_GENERATE_OPTIONS_H_
#define TRAIND_WORKER_RANK_GENERATE_OPTIONS_H_

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "worker/rank/commands.h"

namespace traind::rank {

// Unset is what the model was trained with, and empty is nothing.
struct PromptFlags {
  std::optional<std::string> system;
  std::optional<std::string> prompt_format;
  // These two are JSON objects.
  std::optional<std::string> fields;
  std::optional<std::string> template_args;
  // As data.template.
  std::string chat_template;
  // A file of JSON.
  Path tools;
};

struct SamplingFlags {
  int64_t max_new_tokens = 256;
  float temperature = 0;
  int32_t top_k = 0;
  float top_p = 1;
  // Unset is a random one.
  std::optional<int64_t> seed;
  std::vector<std::string> stops;
  // Of each prompt.
  int64_t samples = 1;
  bool logprobs = false;
};

// What `generate` and `chat` both take.
struct AnswerOptions : ModelArguments {
  std::string device = "auto";
  // Empty is what the adapter was trained against.
  std::string quantization;
  PromptFlags prompting;
  SamplingFlags sampling;
};

struct GenerateOptions : AnswerOptions {
  // With neither, standard input is the prompt.
  std::optional<std::string> prompt;
  std::optional<std::string> prompts;
  Path out;
  bool overwrite = false;
};

absl::Status Generate(const GenerateOptions& options);
absl::Status Chat(const AnswerOptions& options);

}  // namespace traind::rank

#endif  // TRAIND_WORKER_RANK_GENERATE_OPTIONS_H_
