#ifndef TRAIND_ENGINE_TRAIN_TRAINING_LOOP_H_
#define TRAIND_ENGINE_TRAIN_TRAINING_LOOP_H_

#include <optional>
#include <string>
#include <vector>

#include "engine/train/checkpointer.h"
#include "engine/train/guards.h"
#include "engine/train/preferences.h"
#include "engine/train/run.h"
#include "engine/train/wrong_rows.h"

namespace traind::engine {

// Training, as a caller of the engine: a run's steps, and what happens between them,
// which is evaluation, guards, early stopping and checkpoints.
class TrainingLoop {
 public:
  // Everything passed must outlive the loop.
  TrainingLoop(const Run& run, const TokenFile& rows, Checkpointer& checkpointer);

  // From the task's first step until the run ends or is suspended. A loss, gradient or update that
  // is not finite is kOutOfRange, naming the step and first layer. A guard's error is its message.
  absl::Status Train();
  // After a run that ended: gives every rank's adapter the values to export, and reports which.
  // It fails where the best that was kept is no better than what the job started from.
  absl::StatusOr<RunOutcome> Conclude();
  // After that: a few evaluation rows that those values get wrong.
  absl::Status ReportWrongRows() const;

  int64_t last_step() const { return last_step_; }

 private:
  absl::Status Resume();
  absl::Status EvaluateBaseline();
  absl::Status EvaluateAdapter();
  absl::Status ScoreWithInitialAdapter();
  absl::StatusOr<StepGradient> AddSupervisedGradient(int64_t step, std::span<const int64_t> chosen);
  absl::StatusOr<StepReport> TakeStep(int64_t step);
  // Whether the step had a scheduled evaluation.
  absl::StatusOr<bool> EvaluateIfDue(StepReport& report);
  absl::StatusOr<Checkup> TakeCheckup(bool is_final);
  absl::Status Guard(const StepReport& report, bool evaluated, bool is_final);
  absl::Status Stop(const char* check, const std::string& cause);
  bool IsOutOfPatience() const;
  // If the run were to end now.
  int64_t ExportedStep() const;
  absl::Status CheckBestImproves(const RunOutcome& outcome);
  absl::Status Suspend(const StepReport& report);
  void WarnOfSlowTransport(const StepReport& report) const;
  RunState State() { return {run_, history_, best_values_}; }

  const Run& run_;
  const RankTask& task_;
  RankContext& context_;
  const TokenFile& rows_;
  Checkpointer& checkpointer_;
  BatchOrder order_;
  std::vector<double> base_norms_;
  std::optional<TokenFile> eval_;
  History history_;
  Guards guards_;
  // Unset under supervised training.
  std::optional<Preferences> preferences_, eval_preferences_;
  // Of the adapter, when it was last evaluated.
  std::optional<Evaluation> evaluation_;
  WrongRows wrong_rows_{run_};
  // On rank 0 of a run that keeps them: the values at the history's best evaluation.
  std::vector<float> best_values_;
  int64_t last_step_ = 0;
  // Of the last step.
  int64_t targets_ = 0;
};

}  // namespace traind::engine

#endif  // TRAIND_ENGINE_TRAIN_TRAINING_LOOP_H_
