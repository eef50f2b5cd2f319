#ifndef TRAIND_WORKER_AGENT_PREPARE_SHARED_DATA_H_
#define TRAIND_WORKER_AGENT_PREPARE_SHARED_DATA_H_

#include "absl/status/status.h"
#include "worker/agent/task_context.h"

namespace traind::agent {

// In place of reading the rows: gives `job` what PrepareTask.same_data learned from them, and puts
// its token files into the task's folder, under their names.
absl::Status AdoptSharedData(const TaskContext& context, v1::PreparedJob& job);

}  // namespace traind::agent

#endif  // TRAIND_WORKER_AGENT_PREPARE_SHARED_DATA_H_
