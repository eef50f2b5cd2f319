#include "server/scheduler/storage_access.h"

#include "common/spec/s3_uri.h"
#include "common/status_macros.h"
#include "server/scheduler/placement.h"

namespace traind::server {

absl::StatusOr<std::vector<const WorkerView*>> WithStorageAccess(
    const v1::JobSpec& spec, std::vector<const WorkerView*> pool) {
  if (pool.empty() || S3UrisOf(spec).empty()) return pool;
  std::vector<const WorkerView*> allowed;
  absl::Status refusal;
  for (const WorkerView* worker : pool) {
    const auto& prefixes = worker->info.s3_prefixes();
    absl::Status access = CheckS3Access(spec, prefixes, worker->info.name());
    if (access.ok()) allowed.push_back(worker);
    // One that has prefixes gives the better advice.
    if (refusal.ok() || !prefixes.empty()) refusal = std::move(access);
  }
  if (!allowed.empty()) return allowed;
  return BadInput(refusal.message(),
                  pool.size() > 1 ? " (no other worker may use all of the job's URIs either)" : "");
}

std::string StorageKind(const v1::JobSpec& spec, std::span<const WorkerView> workers) {
  if (S3UrisOf(spec).empty()) return "";
  const std::vector<const WorkerView*> pool = FindPool(spec, workers);
  const auto allowed = WithStorageAccess(spec, pool);
  if (!allowed.ok()) return std::string(allowed.status().message());
  if (allowed->size() == pool.size()) return "";
  std::string kind;
  for (const WorkerView* worker : *allowed)
    absl::StrAppend(&kind, "\n", worker->info.incarnation());
  return kind;
}

}  // namespace traind::server
