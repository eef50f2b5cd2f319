#ifndef TRAIND_WORKER_AGENT_MACHINE_H_
#define TRAIND_WORKER_AGENT_MACHINE_H_

#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "common/file.h"
#include "traind/v1/worker_service.pb.h"

namespace traind::agent {

// Fills in all but the name and the incarnation. `device` is "auto", "cpu" or "cuda". GPUs are
// listed by running `rank_program`, so that this process never touches CUDA.
absl::StatusOr<v1::WorkerInfo> DescribeMachine(const std::string& device, std::optional<int> slots,
                                               const Path& rank_program);

}  // namespace traind::agent

#endif  // TRAIND_WORKER_AGENT_MACHINE_H_
