#ifndef TRAIND_SERVER_SCHEDULER_STORAGE_ACCESS_H_
#define TRAIND_SERVER_SCHEDULER_STORAGE_ACCESS_H_

#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "server/scheduler/worker_view.h"

namespace traind::server {

// The workers of `pool` whose prefixes hold all of the job's s3:// URIs. Bad input if there are
// some, and none does.
absl::StatusOr<std::vector<const WorkerView*>> WithStorageAccess(
    const v1::JobSpec& spec, std::vector<const WorkerView*> pool);

// Equal for jobs whose URIs leave them the same workers, whatever the URIs are.
std::string StorageKind(const v1::JobSpec& spec, std::span<const WorkerView> workers);

}  // namespace traind::server

#endif  // TRAIND_SERVER_SCHEDULER_STORAGE_ACCESS_H_
