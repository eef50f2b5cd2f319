#include "worker/rank/generate/answer_writer.h"

#include <unistd.h>

#include <cmath>

#include "absl/strings/str_format.h"
#include "common/printable.h"
#include "common/status_macros.h"

namespace traind::rank {
namespace {

bool HasEnded(const engine::Completion& completion) {
  return completion.end != engine::Completion::End::kNotYet;
}

bool HasOneAnswer(const GenerateOptions& options) {
  return !options.prompts && options.sampling.samples == 1;
}

}  // namespace

AnswerWriter::AnswerWriter(const GenerateOptions& options, const Answerer& answerer,
                           const PromptList& list, AnswerFile* file)
    : options_(options),
      answerer_(answerer),
      file_(file),
      form_(FormOf(options)),
      list_(list),
      first_row_(file ? file->lines() : 0),
      rows_done_(first_row_) {}

AnswerWriter::Form AnswerWriter::FormOf(const GenerateOptions& options) {
  if (options.json || options.sampling.logprobs || !options.out.empty()) return Form::kJson;
  return HasOneAnswer(options) || IsTerminal(STDOUT_FILENO) ? Form::kStream : Form::kLines;
}

void AnswerWriter::Expect(std::span<const Answerer::Ids> prompts) {
  prompts_ = prompts;
  answers_.assign(prompts.size() * options_.sampling.samples, {});
  next_ = 0;
}

absl::Status AnswerWriter::Hear(int64_t answer, const engine::Completion& completion) {
  ++tokens_;
  if (HasEnded(completion)) {
    answers_[answer] = completion;
  } else if (answer == next_ && form_ == Form::kStream) {
    RETURN_IF_ERROR(PrintNext(completion));
  }
  while (next_ < std::ssize(answers_) && HasEnded(answers_[next_])) RETURN_IF_ERROR(WriteNext());
  // On a terminal the answers themselves show it.
  if (options_.prompts && progress_.IsDue() && (file_ || !IsTerminal(STDOUT_FILENO)))
    ShowProgress();
  return CheckInterrupt();
}

absl::Status AnswerWriter::WriteNext() {
  const int64_t samples = options_.sampling.samples;
  const engine::Completion& answer = answers_[next_];
  const bool ends_row = (next_ + 1) % samples == 0;
  if (form_ != Form::kJson) {
    RETURN_IF_ERROR(PrintNext(answer));
  } else if (ends_row) {
    ASSIGN_OR_RETURN(const Json line,
                     answerer_.LineOf(prompts_[next_ / samples],
                                      std::span(answers_).subspan(next_ + 1 - samples, samples)));
    RETURN_IF_ERROR(file_ ? file_->Append(line, list_) : PrintResult(JsonLine(line)));
  }
  if (answer.end == engine::Completion::End::kLength) ++cut_[answerer_.FinishReasonOf(answer)];
  if (form_ == Form::kStream && HasOneAnswer(options_)) answerer_.ExplainCut(answer);
  rows_done_ += ends_row;
  ++next_;
  return absl::OkStatus();
}

absl::Status AnswerWriter::PrintNext(const engine::Completion& completion) {
  const int64_t samples = options_.sampling.samples;
  ASSIGN_OR_RETURN(std::string text, answerer_.Show(prompts_[next_ / samples], completion));
  if (form_ == Form::kLines) {
    // A program such as `tee` may show these lines where the progress is.
    progress_.Clear();
    return PrintResult(Printable(text) + "\n");
  }
  if (!HasOneAnswer(options_)) {
    const std::string sample = samples > 1 ? absl::StrCat(".", next_ % samples + 1) : "";
    text = absl::StrCat("[", rows_done_ + 1, sample, "] ", text);
  }
  is_within_line_ = !HasEnded(completion);
  return is_within_line_ ? printer_.Update(text) : printer_.Finish(text);
}

void AnswerWriter::ShowProgress() {
  const double seconds = absl::ToDoubleSeconds(absl::Now() - start_);
  std::string text = absl::StrFormat("answered %d of %d rows, %.0f tokens/s", rows_done_,
                                     list_.size, static_cast<double>(tokens_) / seconds);
  if (rows_done_ > first_row_) {
    const double each = seconds / static_cast<double>(rows_done_ - first_row_);
    const absl::Duration left =
        absl::Seconds(std::ceil(each * static_cast<double>(list_.size - rows_done_)));
    absl::StrAppend(&text, ", about ", absl::FormatDuration(left), " left");
  }
  progress_.Show(text);
}

absl::Status AnswerWriter::Conclude(const absl::Status& outcome) {
  progress_.Clear();
  if (is_within_line_) printer_.Finish("").IgnoreError();
  absl::Status status = outcome;
  if (file_) status.Update(file_->Sync());
  if (!options_.prompts) return status;
  const std::string done =
      absl::StrCat("answered ", rows_done_, " of ", list_.size, list_.size == 1 ? " row" : " rows",
                   file_ ? " into " + options_.out.native() : "");
  if (!status.ok()) {
    const std::string cure = !file_
                                 ? "with --out FILE, a run can go on where it stopped"
                                 : absl::StrCat("to go on, run the command again",
                                                options_.overwrite ? " without --overwrite" : "");
    return {status.code(), absl::StrCat(status.message(), "\n", done, "; ", cure)};
  }
  PrintNote(done);
  for (const auto& [reason, count] : cut_) {
    PrintNote(
        absl::StrCat(count, count == 1 ? " answer was" : " answers were", " cut off at ",
                     reason == "length" ? "--max-new-tokens" : "the end of the model's context"));
  }
  return status;
}

}  // namespace traind::rank
