#include "server/outputs/predictions.h"

#include "common/status_macros.h"
#include "job/scoring/documents.h"
#include "job/scoring/scorer.h"

namespace traind::server {

absl::StatusOr<v1::PredictionScores> ScorePredictions(const v1::Job& job, JobStore& store) {
  scoring::Scorer scorer;
  RETURN_IF_ERROR(store.VisitEvents(job.id(), 0, [&](std::span<const v1::Event> events) {
    for (const v1::Event& event : events) {
      if (event.has_prediction()) scorer.Add(event.prediction());
    }
    return absl::OkStatus();
  }));
  return scorer.scores();
}

absl::Status WritePredictions(const v1::Job& job, JobStore& store, File& file) {
  int64_t rows = 0;
  RETURN_IF_ERROR(store.VisitEvents(job.id(), 0, [&](std::span<const v1::Event> events) {
    std::string lines;
    for (const v1::Event& event : events) {
      if (!event.has_prediction()) continue;
      lines += scoring::PredictionLine(event.prediction());
      ++rows;
    }
    return file.Append(lines);
  }));
  if (rows == job.evaluation().rows()) return absl::OkStatus();
  return absl::DataLossError("some of the stored predictions are damaged; evaluate again");
}

}  // namespace traind::server
