#ifndef TRAIND_WORKER_AGENT_FILES_OBJECT_STORAGE_H_
#define TRAIND_WORKER_AGENT_FILES_OBJECT_STORAGE_H_

#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "traind/v1/job_spec.pb.h"
#include "worker/storage/s3_client.h"

namespace traind::agent {

struct StorageOptions {
  std::vector<std::string> prefixes;
  // Empty for the one in the environment, or else AWS's own.
  std::string endpoint;
  double timeout_seconds = 300;
};

// The object storage that jobs may use on this worker. With no prefix, the SDK is never started.
class ObjectStorage {
 public:
  using Prefixes = google::protobuf::RepeatedPtrField<std::string>;

  // Starts threads.
  static absl::StatusOr<ObjectStorage> Create(const StorageOptions& options,
                                              std::string worker_name);

  const Prefixes& prefixes() const { return prefixes_; }
  absl::Duration timeout() const { return timeout_; }
  // The only way to a client. Bad input unless all of the job's URIs are under the prefixes.
  absl::StatusOr<storage::S3Client> ClientFor(const v1::JobSpec& spec,
                                              storage::Patience patience) const;

 private:
  Prefixes prefixes_;
  absl::Duration timeout_;
  std::string worker_name_;
  std::unique_ptr<storage::S3Connection> connection_;
};

}  // namespace traind::agent

#endif  // TRAIND_WORKER_AGENT_FILES_OBJECT_STORAGE_H_
