#ifndef TRAIND_WORKER_AGENT_PREPARE_REFERENCE_ADAPTER_H_
#define TRAIND_WORKER_AGENT_PREPARE_REFERENCE_ADAPTER_H_

#include "absl/status/status.h"
#include "worker/agent/task_context.h"

namespace traind::agent {

// For an evaluation whose adapter is resolved. Refuses a reference that cannot be read, or that the
// adapter cannot have been trained from. Drops one that the objective has no use for.
absl::Status ResolveReference(const TaskContext& context, const ModelConfig& model,
                              v1::PreparedJob& job);

}  // namespace traind::agent

#endif  // TRAIND_WORKER_AGENT_PREPARE_REFERENCE_ADAPTER_H_
