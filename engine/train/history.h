#ifndef TRAIND_ENGINE_TRAIN_HISTORY_H_
#define TRAIND_ENGINE_TRAIN_HISTORY_H_

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

namespace traind::engine {

// What the objective, the guards and early stopping remember from step to step. It is the same on
// every rank, and checkpoints hold it, so that a restart changes no decision.
struct History {
  // Each list after its length, in the order below. A list that is added must come last.
  std::vector<double> Pack() const;
  // Lists that `packed` lacks are empty.
  static History Unpack(std::span<const double> packed);

  // Of the evaluations after step 0: the first with the lowest loss.
  std::optional<size_t> BestEvaluation() const;
  // How many of the last ones in a row were not `min_delta` below the best before them.
  int64_t StaleEvaluations(double min_delta) const;

  // The first step's loss, and the evaluation loss before it: one of each, or none.
  std::vector<double> first_loss, baseline;
  std::vector<double> recent_losses;
  // For each adapter: its last adapter_ratio, and for how many steps it has not moved.
  std::vector<double> ratios, idle_steps;
  // For each guard, how many it has raised.
  std::vector<double> alarms;
  // Of the scheduled evaluations.
  std::vector<double> eval_steps, eval_losses;
  // Empty where a release that did not compare the best adapter with the base began the run, which
  // must then end as it would have.
  std::vector<double> checks_best;
  // As Preferences keeps them, for the training and the evaluation rows.
  std::vector<double> references, eval_references;
  // How far the better answers' loss was above where it began, in the last few steps that had any.
  std::vector<double> likelihood_drops;
};

}  // namespace traind::engine

#endif  // TRAIND_ENGINE_TRAIN_HISTORY_H_
