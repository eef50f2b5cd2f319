#include "job/scoring/documents.h"

#include <nlohmann/json.hpp>

#include "absl/strings/str_cat.h"
#include "common/printable.h"
#include "common/rpc/message_json.h"
#include "job/report/rewards.h"
#include "model/json.h"
#include "model/utf8.h"

namespace traind::scoring {
namespace {

void AddAnswerFields(const v1::Prediction& answer, Json& line) {
  line["expected"] = answer.expected();
  line["predicted"] = answer.predicted();
  line["correct"] = answer.correct();
  line["cut_off"] = answer.cut_off();
  if (!answer.reasoning().empty()) line["reasoning"] = answer.reasoning();
}

// Other characters stay as they are, so that the file can be read in any language.
std::string EscapeUnprintable(std::string_view text) {
  std::string escaped;
  for (size_t begin = 0, end = 1; begin < text.size(); begin = end++) {
    while (end < text.size() && IsInsideCharacter(text[end])) ++end;
    const std::string_view character = text.substr(begin, end - begin);
    const bool is_ascii = character.size() == 1 && character != "\x7f";
    if (is_ascii || Printable(character) == character) {
      escaped += character;
    } else {
      const std::string quoted = Json(character).dump(-1, ' ', /*ensure_ascii=*/true);
      escaped.append(quoted, 1, quoted.size() - 2);
    }
  }
  return escaped;
}

}  // namespace

std::string PredictionLine(const v1::Prediction& prediction) {
  Json line = {{"prompt", prediction.prompt()}};
  if (prediction.has_chosen_reward() != prediction.has_rejected_reward())
    line["completion"] = prediction.completion();
  AddAnswerFields(prediction, line);
  if (prediction.has_chosen_reward()) line["chosen_reward"] = prediction.chosen_reward();
  if (prediction.has_rejected_reward()) line["rejected_reward"] = prediction.rejected_reward();
  if (!prediction.file().empty()) {
    line["file"] = prediction.file();
    line["line"] = prediction.line();
  }
  for (const v1::Prediction& answer : prediction.answers()) {
    AddAnswerFields(answer, line["answers"].emplace_back());
  }
  return absl::StrCat(
      EscapeUnprintable(line.dump(-1, ' ', /*ensure_ascii=*/false, Json::error_handler_t::replace)),
      "\n");
}

Json ResultJson(const v1::EvaluationResult& result) {
  const v1::Evaluation& forced = result.teacher_forced();
  const auto measured = [&](double value) {
    return result.has_teacher_forced() ? Json(value) : Json();
  };
  Json json = {{"rows", result.rows()},
               {"loss", measured(forced.loss())},
               {"exact_match", nullptr},
               {"eval_token_accuracy", measured(forced.token_accuracy())},
               {"eval_exact_match", measured(forced.exact_match())}};
  AddRewards("", forced.rewards(), json);
  if (result.has_scores()) json.update(MessageJson(result.scores()));
  return json;
}

}  // namespace traind::scoring
