#ifndef TRAIND_WORKER_AGENT_PREPARE_PREPARE_TASK_H_
#define TRAIND_WORKER_AGENT_PREPARE_PREPARE_TASK_H_

#include "absl/status/statusor.h"
#include "worker/agent/task_context.h"

namespace traind::agent {

// Fetches the model, settles the adapter's shape and turns the rows into tokens. Needs no device.
absl::StatusOr<v1::TaskEnd> PrepareJob(TaskContext& context);

}  // namespace traind::agent

#endif  // TRAIND_WORKER_AGENT_PREPARE_PREPARE_TASK_H_
