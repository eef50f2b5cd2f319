#include "job/scoring/scorer.h"

#include <algorithm>
#include <functional>

#include "job/scoring/values.h"

namespace traind::scoring {
namespace {

constexpr size_t kMostLabels = 200;
constexpr size_t kLongestLabel = 128;
// So few rows that answers need not repeat are still labels, if they are a word or two.
constexpr size_t kFewLabels = 10;
constexpr size_t kShortLabel = 24;

double Share(int64_t part, int64_t whole) {
  return whole == 0 ? 0 : static_cast<double>(part) / static_cast<double>(whole);
}

void CountValue(std::optional<Parsed> (*parse)(std::string_view), const v1::Prediction& answer,
                auto& counts) {
  const std::optional<Parsed> expected = parse(answer.expected());
  if (!expected) return;
  ++counts.expected;
  const std::optional<Parsed> predicted = parse(answer.predicted());
  counts.parsed += predicted && predicted->form == expected->form;
  counts.equal += predicted == expected;
}

v1::ValueScore ValueScoreOf(const auto& counts) {
  v1::ValueScore score;
  score.set_count(counts.expected);
  score.set_parsed(Share(counts.parsed, counts.expected));
  score.set_equal(Share(counts.equal, counts.expected));
  return score;
}

}  // namespace

void Scorer::Add(const v1::Prediction& row) {
  ++rows_;
  correct_rows_ += row.correct();
  if (row.answers().empty()) AddAnswer(row);
  for (const v1::Prediction& answer : row.answers()) AddAnswer(answer);
}

void Scorer::AddAnswer(const v1::Prediction& answer) {
  ++answers_;
  cut_off_ += answer.cut_off();
  // A pair's prediction is one of its own two answers, and neither kind of preference is generated.
  if (answer.has_chosen_reward() && answer.has_rejected_reward()) return;
  if (may_be_labels_) AddLabel(answer);
  if (answer.has_chosen_reward() || answer.has_rejected_reward()) return;
  CountValue(ParseJsonAnswer, answer, json_);
  CountValue(ParseToolCalls, answer, tool_calls_);
}

void Scorer::AddLabel(const v1::Prediction& answer) {
  LabelCounts& counts = labels_[answer.expected()];
  ++counts.expected;
  if (!answer.cut_off() && answer.predicted().size() <= kLongestLabel) {
    ++predicted_[answer.predicted()];
    counts.correct += answer.predicted() == answer.expected();
  }
  may_be_labels_ = labels_.size() <= kMostLabels && answer.expected().size() <= kLongestLabel;
}

void Scorer::ScoreLabels(v1::PredictionScores& scores) const {
  const bool are_words =
      labels_.size() <= kFewLabels &&
      std::ranges::all_of(labels_, [](const auto& one) { return one.first.size() <= kShortLabel; });
  if (labels_.empty() || !may_be_labels_ || (2 * std::ssize(labels_) > answers_ && !are_words))
    return;
  int64_t others = answers_;
  for (const auto& [text, counts] : labels_) {
    const int64_t predicted = predicted_.contains(text) ? predicted_.at(text) : 0;
    v1::LabelScore& label = *scores.add_labels();
    label.set_label(text);
    label.set_count(counts.expected);
    label.set_predicted(predicted);
    if (predicted > 0) label.set_precision(Share(counts.correct, predicted));
    label.set_recall(Share(counts.correct, counts.expected));
    others -= predicted;
  }
  std::ranges::stable_sort(*scores.mutable_labels(), std::greater(), &v1::LabelScore::count);
  scores.set_not_a_label(others);
}

v1::PredictionScores Scorer::scores() const {
  v1::PredictionScores scores;
  scores.set_exact_match(Share(correct_rows_, rows_));
  scores.set_answers(answers_);
  scores.set_cut_off(cut_off_);
  ScoreLabels(scores);
  if (json_.expected > 0) *scores.mutable_json() = ValueScoreOf(json_);
  if (tool_calls_.expected > 0) *scores.mutable_tool_calls() = ValueScoreOf(tool_calls_);
  return scores;
}

}  // namespace traind::scoring
