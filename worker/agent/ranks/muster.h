#ifndef TRAIND_WORKER_AGENT_RANKS_MUSTER_H_
#define TRAIND_WORKER_AGENT_RANKS_MUSTER_H_

#include <span>
#include <string>

#include "absl/status/statusor.h"
#include "traind/v1/rank.pb.h"
#include "worker/agent/task_context.h"

namespace traind::agent {

// A process for each of a task's orders, waiting for it.
struct Muster {
  RankProcesses ranks;
  bool warm = false;
  // Set where the task named a warm gang in vain.
  std::string why_cold;
  // Of the rendezvous, used up in settling that.
  int64_t rounds = 0;
};

// Takes the idle ranks that the task names, if on every worker they are alive and their model is
// unchanged. Otherwise it starts new ones.
absl::StatusOr<Muster> MusterRanks(TaskContext& context, std::span<const v1::RankOrder> orders);

}  // namespace traind::agent

#endif  // TRAIND_WORKER_AGENT_RANKS_MUSTER_H_
