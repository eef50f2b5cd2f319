#ifndef TRAIND_WORKER_RANK_REPORTER_H_
#define TRAIND_WORKER_RANK_REPORTER_H_

#include "engine/reports.h"
#include "worker/data/text/text_codec.h"
#include "worker/rank/agent_link.h"
#include "worker/task/progress_throttle.h"
#include "worker/task/row_places.h"

namespace traind::rank {

// Passes on what the engine says. Rank 0 speaks for all of progress and steps.
class Reporter : public engine::Observer {
 public:
  explicit Reporter(AgentLink& link) : link_(link), rank_(link.order().slot().rank()) {}

  void OnProgress(engine::Phase phase, int64_t done, int64_t total) override;
  void OnCheck(const engine::Check& check) override;
  void OnWarning(const std::string& message) override;
  void OnStep(const engine::StepReport& report) override;
  void OnFinding(const engine::Finding& finding) override;
  void OnEvaluation(const engine::Evaluation& evaluation) override;
  absl::Status OnPrediction(const engine::Prediction& prediction) override;
  void OnCheckpoint(const engine::StepReport& report, const absl::Status& written) override;
  void OnFinish(const engine::RankSummary& summary);

 private:
  void ReportUsage(const engine::StepReport& report);
  const absl::StatusOr<TextCodec>& Codec();
  absl::StatusOr<v1::Prediction> Decode(const engine::Prediction& prediction);
  void ReportWrongRows();

  AgentLink& link_;
  const int rank_;
  ProgressThrottle throttle_;
  // Opened for the first sample or prediction.
  std::optional<absl::StatusOr<TextCodec>> codec_;
  // Opened for the first prediction.
  std::optional<RowPlaceReader> places_;
  // They wait for the run's end, since its plan has no room for a tokenizer.
  std::vector<engine::Finding> wrong_rows_;
  // Only the first of a row of failures is a warning.
  bool checkpoints_fail_ = false;
  double wait_seconds_ = 0;
  absl::Time usage_time_ = absl::InfinitePast();
};

}  // namespace traind::rank

#endif  // TRAIND_WORKER_RANK_REPORTER_H_
