#ifndef TRAIND_WORKER_RANK_GENERATE_CONSOLE_H_
#define TRAIND_WORKER_RANK_GENERATE_CONSOLE_H_

#include <cstddef>
#include <optional>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "absl/time/clock.h"

// The standard streams and Ctrl-C, for `generate` and `chat`.
namespace traind::rank {

bool IsTerminal(int descriptor);
// Refuses bytes that are not UTF-8.
absl::Status CheckIsText(std::string_view text);

// One line on standard error.
void PrintNote(std::string_view text);
// Writes to standard output at once. A terminal gets control characters as escapes.
absl::Status PrintResult(std::string_view text);

// Shows `cue` on standard error, and reads a line, without its line break. Nothing at the end of
// the input, and kCancelled after Ctrl-C.
absl::StatusOr<std::optional<std::string>> ReadInputLine(std::string_view cue);

// All of standard input.
absl::StatusOr<std::string> ReadInput();

// From now on, CheckInterrupt is kCancelled after one Ctrl-C, and a second ends the process.
// Calling this again forgets the first.
void CatchInterrupt();
absl::Status CheckInterrupt();

// Prints an answer as it grows.
class AnswerPrinter {
 public:
  // Each text starts with the one before it.
  absl::Status Update(std::string_view text);
  // Ends the line, and is ready for the next answer.
  absl::Status Finish(std::string_view text);

 private:
  size_t printed_ = 0;
};

// Progress on standard error: one line that changes on a terminal, and a line now and then
// elsewhere.
class ProgressLine {
 public:
  ProgressLine() = default;
  ProgressLine(const ProgressLine&) = delete;
  ProgressLine& operator=(const ProgressLine&) = delete;
  ~ProgressLine() { Clear(); }

  bool IsDue() const;
  void Show(std::string_view text);
  void Clear();

 private:
  absl::Time shown_ = absl::Now();
  bool is_visible_ = false;
};

}  // namespace traind::rank

#endif  // TRAIND_WORKER_RANK_GENERATE_CONSOLE_H_
