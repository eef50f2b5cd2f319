#ifndef TRAIND_SERVER_SCHEDULER_SCHEDULER_H_
#define TRAIND_SERVER_SCHEDULER_SCHEDULER_H_

#include <span>
#include <string>
#include <variant>
#include <vector>

#include "server/scheduler/placement.h"

namespace traind::server {

// A job that no worker is working on.
struct WaitingJob {
  const v1::JobSpec* spec = nullptr;
  // Null until the job is prepared.
  const PlanRequest* plan = nullptr;
  std::string_view model_holder;

  // Of its last attempt; null if it has yet to run.
  const v1::Plan* earlier = nullptr;
};

struct Wait {
  std::string reason;
};
struct Refuse {
  absl::Status cause;
};
struct Prepare {
  std::string incarnation;
};
using Decision = std::variant<Wait, Refuse, Prepare, Placement>;

// Decides for each job in turn, from these arguments alone. A job that must wait holds nothing, so
// a later one may pass it.
std::vector<Decision> Schedule(std::span<const WaitingJob> jobs, std::vector<WorkerView> workers);

}  // namespace traind::server

#endif  // TRAIND_SERVER_SCHEDULER_SCHEDULER_H_
