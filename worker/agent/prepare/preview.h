#ifndef TRAIND_WORKER_AGENT_PREPARE_PREVIEW_H_
#define TRAIND_WORKER_AGENT_PREPARE_PREVIEW_H_

#include <span>

#include "absl/status/status.h"
#include "worker/agent/task_context.h"

namespace traind::agent {

// Reports the rows of a token file, no faster than whoever asked for them reads. `places`
// are those of its first rows, if any.
absl::Status SendPreview(TaskContext& context, const Path& tokens,
                         std::span<const v1::RowPlace> places, const Path& model_folder);

}  // namespace traind::agent

#endif  // TRAIND_WORKER_AGENT_PREPARE_PREVIEW_H_
