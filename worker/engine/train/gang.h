#ifndef TRAIND_WORKER_ENGINE_TRAIN_GANG_H_
#define TRAIND_WORKER_ENGINE_TRAIN_GANG_H_

#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "worker/engine/base/loader.h"
#include "worker/engine/reports.h"
#include "worker/engine/task.h"

namespace traind::engine {

// One rank's share of what outlasts a run: the device, the communicator, the ops that passed their
// check, and the frozen base.
struct Gang {
  // Compares the fused ops with their twins, plans memory, and loads the base. Rank 0 alone has
  // `weights`.
  static absl::StatusOr<std::unique_ptr<Gang>> Start(const RankTask& task, Device& device,
                                                     Collectives& ranks, TensorSource* weights,
                                                     Observer& observer);

  Device& device;
  Collectives& ranks;
  Profiler profiler;
  // As it was asked, but for any fallback to a twin.
  PlanRequest request;
  Plan plan;
  Ops ops;
  std::unique_ptr<Base> base;
  TensorNorms base_norms;
  RankSummary summary;
  std::shared_ptr<RunControl> control;
  // Of the weights as they were read, whatever the number of ranks. On rank 0 alone.
  uint64_t base_hash = 0;
};

}  // namespace traind::engine

#endif  // TRAIND_WORKER_ENGINE_TRAIN_GANG_H_
