#include "server/outputs/predictions.h"

#include "absl/functional/function_ref.h"
#include "common/status_macros.h"
#include "job/scoring/documents.h"
#include "job/scoring/scorer.h"

namespace traind::server {
namespace {

// The store gives a warning in place of an event that is damaged, so they are counted.
absl::Status VisitPredictions(const v1::Job& job, int64_t rows, JobStore& store,
                              absl::FunctionRef<absl::Status(const v1::Prediction&)> visit) {
  RETURN_IF_ERROR(store.VisitEvents(job.id(), 0, [&](std::span<const v1::Event> events) {
    for (const v1::Event& event : events) {
      if (!event.has_prediction()) continue;
      RETURN_IF_ERROR(visit(event.prediction()));
      --rows;
    }
    return absl::OkStatus();
  }));
  if (rows == 0) return absl::OkStatus();
  return absl::DataLossError("some of the stored predictions are damaged; evaluate again");
}

}  // namespace

absl::StatusOr<v1::PredictionScores> ScorePredictions(const v1::Job& job, JobStore& store) {
  scoring::Scorer scorer;
  const auto add = [&](const v1::Prediction& prediction) {
    scorer.Add(prediction);
    return absl::OkStatus();
  };
  RETURN_IF_ERROR(VisitPredictions(job, job.preparation().eval().rows(), store, add));
  v1::PredictionScores scores = scorer.scores();
  // For preferences, the share of correct rows is no exact match.
  const v1::Evaluation& forced = job.evaluation().teacher_forced();
  if (forced.has_rewards()) scores.set_exact_match(forced.exact_match());
  return scores;
}

absl::Status WritePredictions(const v1::Job& job, JobStore& store, File& file) {
  return VisitPredictions(job, job.evaluation().rows(), store, [&](const v1::Prediction& one) {
    return file.Append(scoring::PredictionLine(one));
  });
}

}  // namespace traind::server
