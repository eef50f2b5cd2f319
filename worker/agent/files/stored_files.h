#ifndef TRAIND_WORKER_AGENT_FILES_STORED_FILES_H_
#define TRAIND_WORKER_AGENT_FILES_STORED_FILES_H_

#include <span>
#include <string>

#include "absl/status/statusor.h"
#include "worker/agent/task_context.h"

// What a task reads from object storage, and writes there. Each URI is one of its job's own.
namespace traind::agent {

absl::StatusOr<ModelFolder> FetchStoredModel(TaskContext& context, const FetchOptions& options);

// Writes the object to `path`.
absl::StatusOr<v1::StoredObject> FetchStoredRows(TaskContext& context, const std::string& uri,
                                                 const Path& path);

// Whether the job could write its results to `output.uri`, if it has one.
absl::Status CheckOutputUri(TaskContext& context);

// Claims `output.uri` for this attempt, and writes there `files`, which lie within `folder`.
absl::Status StoreResults(TaskContext& context, const Path& folder, std::span<const Path> files);

// Carries out a DeliverTask.
absl::StatusOr<v1::TaskEnd> DeliverDocuments(TaskContext& context);

}  // namespace traind::agent

#endif  // TRAIND_WORKER_AGENT_FILES_STORED_FILES_H_
