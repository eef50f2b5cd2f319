#ifndef TRAIND_WORKER_ENGINE_CHECKS_CHOOSE_OPS_H_
#define TRAIND_WORKER_ENGINE_CHECKS_CHOOSE_OPS_H_

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "worker/engine/device/device.h"
#include "worker/engine/parallel/collectives.h"
#include "worker/engine/reports.h"

namespace traind::engine {

struct ChosenOps {
  Ops ops;
  std::vector<std::string> fallbacks;
};

// The fused ops, after comparing each with its twin on this device at the model's own shapes,
// within bounds. One that differs on any rank is replaced by its twin on all, with a warning.
absl::StatusOr<ChosenOps> ChooseOps(const PlanRequest& request, const Plan& plan, int threads,
                                    Device& device, Collectives& ranks, Observer& observer);

}  // namespace traind::engine

#endif  // TRAIND_WORKER_ENGINE_CHECKS_CHOOSE_OPS_H_
