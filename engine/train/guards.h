#ifndef TRAIND_ENGINE_TRAIN_GUARDS_H_
#define TRAIND_ENGINE_TRAIN_GUARDS_H_

#include <optional>
#include <string>
#include <vector>

#include "engine/reports.h"
#include "engine/task.h"
#include "engine/train/history.h"

namespace traind::engine {

// Losses that are measured after a step's update. Unlike the steps' own, each can be compared with
// another on the same tokens.
struct Checkup {
  // On the rows of step 1, and how many trained tokens those have.
  double on_first_rows = 0;
  int64_t trained_tokens = 0;
  // On ordinary text, with the adapters and without.
  double on_text = 0;
  double of_base_on_text = 0;
  // These adapters would be exported, so they have no time left to recover.
  bool is_final = false;
};

// Watches the steps' reports for the signs of a run that is going wrong. docs/training.md gives the
// rules. All that it remembers is in the history.
class Guards {
 public:
  Guards(const ModelConfig& model, const TrainOptions& options, History& history);

  // Whether this step's Check should have a checkup, which costs a forward pass over a step's rows.
  bool NeedsCheckup(const StepReport& step, bool is_final) const;
  // `evaluated` says that the history ends with this step's evaluation.
  std::vector<GuardAlarm> Check(const StepReport& step, int64_t trained_tokens, bool evaluated,
                                const std::optional<Checkup>& checkup = std::nullopt);

 private:
  struct Sign {
    ModuleId id;
    std::string message;
  };

  std::optional<Sign> FindExplosion(const StepReport& step) const;
  std::optional<Sign> FindDivergence(const StepReport& step, int64_t trained_tokens) const;
  std::optional<Sign> FindDamage(const StepReport& step, const Checkup& checkup) const;
  std::optional<Sign> FindDeadAdapter(const StepReport& step) const;
  std::optional<Sign> FindSpike(const StepReport& step, int64_t trained_tokens) const;
  std::optional<Sign> FindRisingEvaluation(const StepReport& step) const;
  std::optional<Sign> FindCollapse(const StepReport& step) const;
  void NoteLikelihood(const StepReport& step, int64_t trained_tokens);
  bool HasExploded(const StepReport& step) const;
  void CountIdleSteps(const StepReport& step);
  void Remember(const StepReport& step);
  std::string Name(ModuleId id) const;
  // What messages call StepReport::token_loss.
  const char* LossName() const;

  const ModelConfig& model_;
  const TrainOptions& options_;
  History& history_;
};

}  // namespace traind::engine

#endif  // TRAIND_ENGINE_TRAIN_GUARDS_H_
