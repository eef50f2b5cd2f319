#include "engine/train/wrong_rows.h"

#include <algorithm>

#include "common/status_macros.h"
#include "engine/parallel/host_messages.h"
#include "engine/train/predictions.h"

namespace traind::engine {
namespace {

// More would not be shown.
constexpr int64_t kLongestShownAnswer = 256;
constexpr uint64_t kNoMiss = UINT64_MAX;

absl::StatusOr<Question> QuestionAt(const RankTask& task, const TokenFile& file, uint64_t miss) {
  const auto row = static_cast<int64_t>(miss >> 32);
  const auto position = static_cast<int64_t>(miss & UINT32_MAX);
  ASSIGN_OR_RETURN(Example example, file.Read(row));
  std::vector<ExpectedAnswer> answers = AnswersOf(
      example,
      {.stop_tokens = task.samples.stop_tokens, .context = task.request.model.max_positions});
  std::erase_if(answers, [&](const ExpectedAnswer& one) { return one.prompt_tokens > position; });
  ExpectedAnswer& missed = answers.back();
  missed.room = std::min(missed.room, kLongestShownAnswer);
  return Question{row, std::move(example.ids), {std::move(missed)}};
}

}  // namespace

EvaluationListener WrongRows::Listen() {
  misses_.clear();
  return {.on_miss = [this](int64_t row, const Example& example, int64_t position) {
    if (HasPrompt(example)) misses_.insert(static_cast<uint64_t>(row << 32 | position));
    if (std::ssize(misses_) > run_.task.wrong_rows) misses_.erase(std::prev(misses_.end()));
  }};
}

absl::Status WrongRows::Report(const TokenFile& file, int64_t step) const {
  const size_t wanted = run_.task.wrong_rows;
  if (wanted == 0) return absl::OkStatus();
  std::vector<uint64_t> own(misses_.begin(), misses_.end());
  own.resize(wanted, kNoMiss);
  std::vector<uint64_t> all(wanted * run_.context.ranks.size());
  RETURN_IF_ERROR(CollectFromAll(run_.context.device, run_.context.ranks,
                                 std::as_bytes(std::span(own)),
                                 std::as_writable_bytes(std::span(all))));
  std::ranges::sort(all);
  all.resize(wanted);
  std::erase(all, kNoMiss);
  std::vector<Question> questions;
  for (const uint64_t miss : all) {
    ASSIGN_OR_RETURN(questions.emplace_back(), QuestionAt(run_.task, file, miss));
  }
  const absl::Status status = Predict(run_, questions, [&](const Prediction& prediction) {
    const Prediction::Answer& answer = prediction.answers.front();
    if (answer.cut_off || answer.predicted != answer.expected) run_.Report({step, prediction});
    return absl::OkStatus();
  });
  // A lack of room is known to all ranks alike, before any of them waits for another.
  if (absl::IsAborted(status)) return status;
  if (!status.ok() && !absl::IsResourceExhausted(status) && run_.task.rank == 0) {
    run_.observer.OnWarning(
        absl::StrCat("the rows that are still wrong cannot be shown: ", status.message()));
  }
  return absl::OkStatus();
}

}  // namespace traind::engine
