#ifndef TRAIND_SERVER_SCHEDULER_PREEMPTION_H_
#define TRAIND_SERVER_SCHEDULER_PREEMPTION_H_

#include <span>
#include <string>
#include <vector>

#include "server/scheduler/capacity.h"

namespace traind::server {

struct RunningJob {
  std::string id;
  int priority = 0;
  // It is already checkpointing or stopping.
  bool leaving = false;
  std::vector<Share> shares;
};

// The jobs that must leave for `request` to fit, each of them needed; none if it would not fit even
// then. Of `running`, which is oldest first, those of lowest priority go first, and then the
// newest.
std::vector<const RunningJob*> ChooseVictims(const PlacementRequest& request,
                                             const Capacity& capacity,
                                             std::span<const RunningJob* const> running);

}  // namespace traind::server

#endif  // TRAIND_SERVER_SCHEDULER_PREEMPTION_H_
