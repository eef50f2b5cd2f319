#ifndef TRAIND_WORKER_AGENT_RANK_GROUP_H_
#define TRAIND_WORKER_AGENT_RANK_GROUP_H_

#include <optional>
#include <span>

#include "absl/status/statusor.h"
#include "traind/v1/rank.pb.h"
#include "worker/agent/task_context.h"

namespace traind::agent {

// Runs a process for each order, and relays what they say, until all have finished, one has failed
// or the task is stopped. Gives the failure's cause, if any. No process is left when it returns.
absl::StatusOr<std::optional<v1::JobError>> RunRanks(TaskContext& context,
                                                     std::span<const v1::RankOrder> orders);

}  // namespace traind::agent

#endif  // TRAIND_WORKER_AGENT_RANK_GROUP_H_
