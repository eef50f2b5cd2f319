#include "worker/rank/prediction_text.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/str_join.h"
#include "absl/strings/strip.h"
#include "common/status_macros.h"
#include "model/utf8.h"
#include "worker/data/templates/reasoning.h"

namespace traind::rank {
namespace {

constexpr size_t kShownBytes = 1000;

absl::StatusOr<std::string> TextOfTokens(const TextCodec* codec, std::span<const int32_t> ids) {
  return codec == nullptr ? absl::StrJoin(ids, " ") : codec->Decode(ids);
}

// The prompt may have opened the think block. Reasoning that never ends counts as the reply, or any
// two such answers would be equal.
Channels::Parts SplitReasoning(const TextCodec& codec, std::string_view text) {
  if (const std::optional<Channels> channels = codec.channels()) {
    const Channels::Parts parts = channels->Split(text);
    return parts.has_reply ? parts : Channels::Parts{.reply = text};
  }
  const size_t end = text.find(kThinkEnd);
  if (end == text.npos) return {.reply = text};
  const std::string_view block = absl::StripAsciiWhitespace(text.substr(0, end));
  return {.reasoning = absl::StripAsciiWhitespace(absl::StripPrefix(block, kThink)),
          .reply = absl::StripLeadingAsciiWhitespace(text.substr(end + kThinkEnd.size()))};
}

absl::StatusOr<v1::Prediction> JudgeAnswer(const PredictionDecoder& decoder,
                                           const engine::Prediction::Answer& answer) {
  ASSIGN_OR_RETURN(const std::string expected, TextOfTokens(decoder.codec, answer.expected));
  ASSIGN_OR_RETURN(const std::string predicted, TextOfTokens(decoder.codec, answer.predicted));
  const bool as_text = decoder.codec != nullptr && !decoder.rows_are_ids;
  const auto split = [&](std::string_view text) {
    return as_text ? SplitReasoning(*decoder.codec, text) : Channels::Parts{.reply = text};
  };
  const Channels::Parts parts = split(predicted);
  v1::Prediction judged;
  judged.set_expected(split(expected).reply);
  judged.set_predicted(parts.reply);
  judged.set_reasoning(parts.reasoning);
  judged.set_cut_off(answer.cut_off);
  judged.set_correct(!answer.cut_off && (as_text ? judged.predicted() == judged.expected()
                                                 : answer.predicted == answer.expected));
  return judged;
}

// A tie counts as wrong, as it does in the reward accuracy.
absl::StatusOr<v1::Prediction> JudgePreference(const TextCodec* codec,
                                               const engine::Prediction& prediction) {
  const engine::Prediction::Answer &first = prediction.answers.front(),
                                   &last = prediction.answers.back();
  v1::Prediction row;
  row.set_row(prediction.row);
  ASSIGN_OR_RETURN(*row.mutable_prompt(),
                   TextOfTokens(codec, std::span(prediction.ids).first(first.prompt_tokens)));
  ASSIGN_OR_RETURN(const std::string text, TextOfTokens(codec, first.expected));
  for (const engine::Prediction::Answer& answer : prediction.answers) {
    if (answer.desirable) row.set_chosen_reward(*answer.reward);
    if (!answer.desirable) row.set_rejected_reward(*answer.reward);
  }
  if (prediction.answers.size() == 1) {
    row.set_completion(text);
    row.set_correct(first.desirable ? *first.reward > 0 : *first.reward < 0);
    row.set_expected(first.desirable ? "true" : "false");
    row.set_predicted(first.desirable == row.correct() ? "true" : "false");
    return row;
  }
  row.set_correct(*first.reward > *last.reward);
  row.set_expected(text);
  ASSIGN_OR_RETURN(*row.mutable_predicted(),
                   TextOfTokens(codec, (row.correct() ? first : last).expected));
  return row;
}

}  // namespace

absl::StatusOr<v1::Prediction> PredictionDecoder::Decode(
    const engine::Prediction& prediction) const {
  if (!prediction.answers.empty() && prediction.answers[0].reward)
    return JudgePreference(codec, prediction);
  std::vector<v1::Prediction> answers;
  for (const engine::Prediction::Answer& answer : prediction.answers) {
    ASSIGN_OR_RETURN(answers.emplace_back(), JudgeAnswer(*this, answer));
  }
  v1::Prediction row;
  if (!answers.empty()) {
    const auto shown =
        std::min(std::ranges::find(answers, false, &v1::Prediction::correct), answers.end() - 1);
    row = *shown;
    const int64_t tokens = prediction.answers[shown - answers.begin()].prompt_tokens;
    ASSIGN_OR_RETURN(*row.mutable_prompt(),
                     TextOfTokens(codec, std::span(prediction.ids).first(tokens)));
  }
  if (answers.size() > 1) row.mutable_answers()->Assign(answers.begin(), answers.end());
  row.set_row(prediction.row);
  return row;
}

void Shorten(v1::Prediction& prediction) {
  const std::string& prompt = prediction.prompt();
  if (prompt.size() > kShownBytes) {
    size_t start = prompt.size() - kShownBytes;
    while (IsInsideCharacter(prompt[start])) ++start;
    prediction.set_prompt("..." + prompt.substr(start));
  }
  for (std::string* text : {prediction.mutable_expected(), prediction.mutable_predicted(),
                            prediction.mutable_reasoning()}) {
    *text = Clip(*text, kShownBytes);
  }
}

}  // namespace traind::rank
