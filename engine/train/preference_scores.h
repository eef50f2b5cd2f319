#ifndef TRAIND_ENGINE_TRAIN_PREFERENCE_SCORES_H_
#define TRAIND_ENGINE_TRAIN_PREFERENCE_SCORES_H_

#include <array>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "engine/reports.h"
#include "engine/train/objectives.h"

namespace traind::engine {

// What a model gives one row. The second answer is a pair's rejected one, or KTO's mismatched one.
struct ScoredRow {
  std::array<ScoredAnswer, 2> answers;
  bool desirable = true;
  // Of the first answer: how many of its tokens were the model's first choice.
  double hits = 0;
  // What the supervised term covers of this row. Under ORPO that has the prompt too.
  ScoredAnswer supervised;
  // KTO's estimate in the row's step.
  double kl = 0;
};

struct PreferenceScores {
  // Its rewards are set.
  Evaluation mean;
  // As StepReport has it.
  std::optional<double> reference_loss;
  int64_t chosen_tokens = 0;
  // For each row, as RowLoss has them.
  std::vector<std::array<double, 2>> rewards;
};

// Gives each of a step's rows the estimate that follows from their mismatched answers.
void EstimateKl(std::span<ScoredRow> step);

RowLoss LossOf(const ObjectiveOptions& options, const ScoredRow& row);

PreferenceScores Summarize(const ObjectiveOptions& options, std::span<const ScoredRow> rows);

}  // namespace traind::engine

#endif  // TRAIND_ENGINE_TRAIN_PREFERENCE_SCORES_H_
