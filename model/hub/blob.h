#ifndef TRAIND_MODEL_HUB_BLOB_H_
#define TRAIND_MODEL_HUB_BLOB_H_

#include <cstdint>
#include <functional>

#include "absl/status/status.h"
#include "common/file.h"
#include "model/hub/lease.h"

namespace traind::hub {

// Hears how many of a file's bytes are here, also while waiting. An error stops the work.
using Progress = std::function<absl::Status(int64_t bytes)>;

// One file of a model or a dataset, in a cache that many processes and machines may share.
struct Blob {
  // MODEL/blobs/NAME.
  Path path;
  // MODEL/snapshots/REVISION/FILE.
  Path link;
  Path lock;
  int64_t size = 0;
  // Set for weights and data, which count towards the cache's limit and may later be removed.
  Lease* lease = nullptr;
  // Appends what `partial` lacks. After kDataLoss, its bytes are not used again.
  std::function<absl::Status(File& partial)> complete;
};

// False for a link that leads nowhere.
bool Exists(const Path& path);

// Downloads the blob unless it is there, continuing any earlier download, and links to it.
//
// The lock only saves bandwidth, since NFS and Lustre may refuse it or grant it to everyone. Each
// download writes a file of its own.
absl::Status FetchBlob(const Blob& blob, const Progress& progress);

}  // namespace traind::hub

#endif  // TRAIND_MODEL_HUB_BLOB_H_
