#ifndef TRAIND_SERVER_OUTPUTS_PREDICTIONS_H_
#define TRAIND_SERVER_OUTPUTS_PREDICTIONS_H_

#include "absl/status/statusor.h"
#include "common/file.h"
#include "server/store/job_store.h"

// An evaluation's predictions, which are stored as its events.
namespace traind::server {

// kDataLoss unless every evaluation row has one.
absl::StatusOr<v1::PredictionScores> ScorePredictions(const v1::Job& job, JobStore& store);
// Appends a line for each.
absl::Status WritePredictions(const v1::Job& job, JobStore& store, File& file);

}  // namespace traind::server

#endif  // TRAIND_SERVER_OUTPUTS_PREDICTIONS_H_
