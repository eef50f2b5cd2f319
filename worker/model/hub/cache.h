#ifndef TRAIND_WORKER_MODEL_HUB_CACHE_H_
#define TRAIND_WORKER_MODEL_HUB_CACHE_H_

#include <cstdint>
#include <functional>
#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "common/file.h"
#include "worker/model/hub/client.h"

namespace traind::hub {

// One model's part of huggingface_hub's cache. The layout and the locks are that library's, so both
// can use it at once: blobs/ETAG holds a file, snapshots/COMMIT/NAME links to it, and refs/REVISION
// holds a commit.
class Cache {
 public:
  // Hears how many of a file's bytes are here, also while waiting. An error stops the work.
  using Progress = std::function<absl::Status(int64_t bytes)>;

  Cache(const Path& root, const std::string& id);

  Path Snapshot(const std::string& commit) const { return folder_ / "snapshots" / commit; }
  bool Has(const std::string& commit, const std::string& name) const;
  // The commit that `revision` last stood for, if it has a snapshot.
  std::optional<std::string> Recall(const std::string& revision) const;
  absl::Status Remember(const std::string& revision, const std::string& commit) const;

  // Continues any earlier download, and links the file into the snapshot once it is verified.
  absl::Status Fetch(const Client& client, const std::string& commit, const RemoteFile& file,
                     const Progress& progress) const;

 private:
  Path folder_;
  Path locks_;
};

}  // namespace traind::hub

#endif  // TRAIND_WORKER_MODEL_HUB_CACHE_H_
