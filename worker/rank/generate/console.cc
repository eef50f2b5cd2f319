#include "worker/rank/generate/console.h"

#include <unistd.h>
#include <utf8_validity.h>

#include <atomic>
#include <csignal>
#include <cstdio>
#include <iostream>
#include <utility>

#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "common/bytes.h"
#include "common/printable.h"
#include "common/status_macros.h"

namespace traind::rank {
namespace {

std::atomic<bool> is_interrupted = false;

// Ctrl-C must end a wait for input, but must not cut a write short.
void HandleInterrupt(bool restarts_calls) {
  struct sigaction action = {};
  action.sa_handler = [](int) { is_interrupted = true; };
  action.sa_flags = static_cast<int>(SA_RESETHAND) | (restarts_calls ? SA_RESTART : 0);
  sigaction(SIGINT, &action, nullptr);
}

// Code is indented with tabs.
std::string PrintableWithTabs(std::string_view text) {
  return absl::StrJoin(
      absl::StrSplit(text, '\t'), "\t",
      [](std::string* out, std::string_view part) { *out += PrintableLines(part); });
}

// Up to `end`, which is left off, or to the end of the input. Nothing if that came first.
absl::StatusOr<std::optional<std::string>> ReadInputUpTo(int end) {
  // As for a row of a data file.
  constexpr int64_t kLongestPrompt = 16 * kMiB;
  std::string text;
  int next = 0;
  while ((next = std::getchar()) != EOF && next != end) {
    if (std::ssize(text) == kLongestPrompt) {
      return BadInput("standard input holds a prompt of over 16 MiB; for a file of prompts, use ",
                      "generate --prompts -");
    }
    text += static_cast<char>(next);
  }
  const int error = std::ferror(stdin) ? errno : 0;
  if (error != 0) std::clearerr(stdin);
  if (error == EINTR) return absl::CancelledError("interrupted");
  if (error != 0) return absl::ErrnoToStatus(error, "cannot read standard input");
  if (next == EOF && text.empty()) return std::nullopt;
  return text;
}

}  // namespace

bool IsTerminal(int descriptor) { return isatty(descriptor) == 1; }

absl::Status CheckIsText(std::string_view text) {
  if (utf8_range::IsStructurallyValid(text)) return absl::OkStatus();
  return BadInput("not UTF-8 text; convert it, as with iconv");
}

void PrintNote(std::string_view text) { std::cerr << Printable(text) + "\n"; }

absl::Status PrintResult(std::string_view text) {
  if (IsTerminal(STDOUT_FILENO)) {
    std::cout << PrintableWithTabs(text);
  } else {
    std::cout << text;
  }
  return std::cout.flush() ? absl::OkStatus()
                           : absl::InternalError("cannot write to standard output");
}

absl::StatusOr<std::optional<std::string>> ReadInputLine(std::string_view cue) {
  is_interrupted = false;
  HandleInterrupt(/*restarts_calls=*/false);
  std::cerr << cue;
  RETURN_IF_ERROR(CheckInterrupt());
  ASSIGN_OR_RETURN(std::optional<std::string> line, ReadInputUpTo('\n'));
  if (line && line->ends_with('\r')) line->pop_back();
  return line;
}

absl::StatusOr<std::string> ReadInput() {
  ASSIGN_OR_RETURN(const std::optional<std::string> text, ReadInputUpTo(EOF));
  return text.value_or("");
}

void CatchInterrupt() {
  is_interrupted = false;
  HandleInterrupt(/*restarts_calls=*/true);
}

absl::Status CheckInterrupt() {
  return is_interrupted ? absl::CancelledError("interrupted") : absl::OkStatus();
}

absl::Status AnswerPrinter::Update(std::string_view text) {
  if (text.size() <= printed_) return absl::OkStatus();
  return PrintResult(text.substr(std::exchange(printed_, text.size())));
}

absl::Status AnswerPrinter::Finish(std::string_view text) {
  RETURN_IF_ERROR(Update(text));
  printed_ = 0;
  return PrintResult("\n");
}

bool ProgressLine::IsDue() const {
  static const absl::Duration kPause = absl::Seconds(IsTerminal(STDERR_FILENO) ? 0.5 : 5);
  return absl::Now() - shown_ >= kPause;
}

void ProgressLine::Show(std::string_view text) {
  shown_ = absl::Now();
  is_visible_ = IsTerminal(STDERR_FILENO);
  std::cerr << (is_visible_ ? absl::StrCat("\r", text, "\x1b[K") : absl::StrCat(text, "\n"));
}

void ProgressLine::Clear() {
  if (std::exchange(is_visible_, false)) std::cerr << "\r\x1b[K";
}

}  // namespace traind::rank
