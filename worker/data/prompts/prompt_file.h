#ifndef TRAIND_WORKER_DATA_PROMPTS_PROMPT_FILE_H_
#define TRAIND_WORKER_DATA_PROMPTS_PROMPT_FILE_H_

#include <cstdint>
#include <functional>
#include <string>

#include "absl/status/statusor.h"
#include "common/file.h"
#include "plan/token_file.h"
#include "worker/data/prompts/prompt_rows.h"

namespace traind {

// Stands for standard input.
inline constexpr char kStandardInput[] = "-";

struct PromptFileListener {
  std::function<void(int64_t bytes_read, int64_t bytes)> on_progress;
  std::function<void(const std::string&)> on_note;
  // Hears where each prompt's row begins: its line or, in a file that has none, its number.
  std::function<void(int64_t line)> on_prompt = [](int64_t) {};
};

// Checks every row of a data file or a stream, and gives their prompts' ids in order, in a
// temporary file that has no name. Errors list the bad rows as a job's do.
absl::StatusOr<TokenFile> ReadPromptFile(const Path& path, const PromptRows& rows,
                                         const PromptEncoder& encoder,
                                         const PromptFileListener& listener);

}  // namespace traind

#endif  // TRAIND_WORKER_DATA_PROMPTS_PROMPT_FILE_H_
