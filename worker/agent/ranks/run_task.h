#ifndef TRAIND_WORKER_AGENT_RANKS_RUN_TASK_H_
#define TRAIND_WORKER_AGENT_RANKS_RUN_TASK_H_

#include "absl/status/statusor.h"
#include "worker/agent/task_context.h"

namespace traind::agent {

// Fetches what this worker's ranks need, runs them, and uploads what they wrote.
absl::StatusOr<v1::TaskEnd> RunAttempt(TaskContext& context);

}  // namespace traind::agent

#endif  // TRAIND_WORKER_AGENT_RANKS_RUN_TASK_H_
