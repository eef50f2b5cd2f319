#include "engine/train/predictions.h"

#include <algorithm>

#include "common/status_macros.h"

namespace traind::engine {
namespace {

Prediction::Answer AnswerOf(const ExpectedAnswer& expected, const Completion& completion) {
  const std::span<const int32_t> tokens = completion.answer();
  const bool needs_more = expected.stops || tokens.size() < expected.tokens.size();
  return {.prompt_tokens = expected.prompt_tokens,
          .expected = expected.tokens,
          .predicted = {tokens.begin(), tokens.end()},
          .cut_off = completion.end == Completion::End::kLength && needs_more};
}

}  // namespace

absl::Status Predict(const Run& run, const std::vector<Question>& questions,
                     const std::function<absl::Status(const Prediction&)>& sink) {
  Sampling sampling;
  for (const Question& question : questions) {
    for (const ExpectedAnswer& answer : question.answers) {
      sampling.requests.push_back(
          {.prompt = {question.ids.begin(), question.ids.begin() + answer.prompt_tokens},
           .max_tokens = answer.room,
           .stop_tokens = run.task.samples.stop_tokens});
    }
  }
  std::vector<Completion> ended(sampling.requests.size());
  std::span<const Completion> unsent = ended;
  auto next = questions.begin();
  const auto send_whole = [&]() -> absl::Status {
    for (; next != questions.end() && run.task.rank == 0; ++next) {
      const auto own = unsent.first(next->answers.size());
      if (std::ranges::count(own, Completion::End::kNotYet, &Completion::end) > 0) break;
      Prediction prediction{.row = next->row, .ids = next->ids};
      for (size_t i = 0; i < own.size(); ++i) {
        prediction.answers.push_back(AnswerOf(next->answers[i], own[i]));
      }
      RETURN_IF_ERROR(sink(prediction));
      unsent = unsent.subspan(own.size());
    }
    return absl::OkStatus();
  };
  sampling.on_token = [&](int64_t request, const Completion& completion) {
    if (completion.end == Completion::End::kNotYet) return absl::OkStatus();
    ended[request] = completion;
    return send_whole();
  };
  RETURN_IF_ERROR(run.engine.Sample({run.adapter}, sampling).status());
  return send_whole();
}

}  // namespace traind::engine
