#ifndef TRAIND_ENGINE_TRAIN_OBJECTIVES_H_
#define TRAIND_ENGINE_TRAIN_OBJECTIVES_H_

#include <array>

#include "plan/objective.h"

// The loss of one row of preferences, as TRL defines it, without any supervised term.
namespace traind::engine {

struct ScoredAnswer {
  // Summed over its tokens.
  double log_prob = 0;
  double tokens = 0;
  // The reference's `log_prob`, where the objective has one.
  double reference = 0;
};

// The arrays have the chosen and the rejected answer, or a labelled answer alone.
struct RowLoss {
  double loss = 0;
  std::array<double, 2> rewards = {};
  // The loss's derivative by -log_prob, which is the weight of each of the answer's tokens.
  std::array<double, 2> weights = {};
};

RowLoss LossOfPair(const ObjectiveOptions& options, const ScoredAnswer& chosen,
                   const ScoredAnswer& rejected);
// KTO. `kl` is the step's estimate, through which no gradient flows.
RowLoss LossOfLabelled(const ObjectiveOptions& options, const ScoredAnswer& answer, bool desirable,
                       double kl);

}  // namespace traind::engine

#endif  // TRAIND_ENGINE_TRAIN_OBJECTIVES_H_
