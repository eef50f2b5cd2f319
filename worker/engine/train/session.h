#ifndef TRAIND_WORKER_ENGINE_TRAIN_SESSION_H_
#define TRAIND_WORKER_ENGINE_TRAIN_SESSION_H_

#include "absl/status/statusor.h"
#include "worker/engine/device/device.h"
#include "worker/engine/parallel/collectives.h"
#include "worker/engine/reports.h"
#include "worker/engine/task.h"
#include "worker/engine/train/gang.h"
#include "worker/model/weights/tensor_source.h"

namespace traind::engine {

// Checks, trains and exports on a gang that is ready for the task. It leaves nothing in the gang.
absl::StatusOr<RankSummary> RunOn(const RankTask& task, Gang& gang, Observer& observer);

// For tests and benchmarks: a first Rank::Run, on a device, a communicator and weights of the
// caller's. Rank 0 alone has `weights`. Nothing is exported where the task has no output folder.
absl::StatusOr<RankSummary> RunRankOn(const RankTask& task, Device& device, Collectives& ranks,
                                      TensorSource* weights, Observer& observer);

}  // namespace traind::engine

#endif  // TRAIND_WORKER_ENGINE_TRAIN_SESSION_H_
