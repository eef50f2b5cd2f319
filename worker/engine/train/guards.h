#ifndef TRAIND_WORKER_ENGINE_TRAIN_GUARDS_H_
#define TRAIND_WORKER_ENGINE_TRAIN_GUARDS_H_

#include <optional>
#include <string>
#include <vector>

#include "worker/engine/reports.h"
#include "worker/engine/task.h"
#include "worker/engine/train/history.h"

namespace traind::engine {

// Watches the steps' reports for the signs of a run that is going wrong. docs/tuning.md gives the
// rules. All that it remembers is in the history.
class Guards {
 public:
  Guards(const ModelConfig& model, const TrainOptions& options, History& history);

  // `evaluated` says that the history ends with this step's evaluation.
  std::vector<GuardAlarm> Check(const StepReport& step, int64_t trained_tokens, bool evaluated);

 private:
  struct Sign {
    ModuleId id;
    std::string message;
  };

  std::optional<Sign> FindExplosion(const StepReport& step) const;
  std::optional<Sign> FindDivergence(const StepReport& step, int64_t trained_tokens) const;
  std::optional<Sign> FindDeadAdapter(const StepReport& step) const;
  std::optional<Sign> FindSpike(const StepReport& step, int64_t trained_tokens) const;
  std::optional<Sign> FindRisingEvaluation(const StepReport& step) const;
  void CountIdleSteps(const StepReport& step);
  void Remember(const StepReport& step);
  std::string Name(ModuleId id) const;

  const ModelConfig& model_;
  const TrainOptions& options_;
  History& history_;
};

}  // namespace traind::engine

#endif  // TRAIND_WORKER_ENGINE_TRAIN_GUARDS_H_
