#ifndef TRAIND_ENGINE_TRAIN_EVALUATION_H_
#define TRAIND_ENGINE_TRAIN_EVALUATION_H_

#include <functional>
#include <vector>

#include "engine/train/run.h"

namespace traind::engine {

inline constexpr int64_t kEvalRowsAtOnce = 256;

absl::Status CheckEvaluationIsFinite(double loss);

// Either may be empty.
struct EvaluationListener {
  // For each of this rank's rows that is not wholly right: the place in it of the first token that
  // was not the model's first choice.
  std::function<void(int64_t row, const Example& example, int64_t position)> on_miss;
  std::function<void(int64_t done, int64_t total)> on_rows;
};

// Over all the trained tokens of these rows of `file`, or of all its rows. A loss that is not
// finite is kOutOfRange.
absl::StatusOr<Evaluation> Evaluate(const Run& run, AdapterId adapter, const TokenFile& file,
                                    std::vector<int64_t> rows = {},
                                    const EvaluationListener& listener = {});

// The mean loss on every token at the start of a few rows; infinite if it has no finite value.
// Every rank gets the same result.
absl::StatusOr<double> TextLoss(const Run& run, AdapterId adapter, const TokenRows& rows);

// Whether a model with this loss on text does better than one that knows only how common each token
// is. Guessing has a loss of ln(vocabulary).
bool PredictsText(const ModelConfig& model, double loss);

}  // namespace traind::engine

#endif  // TRAIND_ENGINE_TRAIN_EVALUATION_H_
