#ifndef TRAIND_CLIENT_FOLDER_LOCK_H_
#define TRAIND_CLIENT_FOLDER_LOCK_H_

#include <memory>

#include "absl/status/statusor.h"
#include "common/file.h"

namespace traind::client {

// A lock between processes, which the kernel frees when its last holder ends.
class FolderLock {
 public:
  // Opens the file `lock` in `folder`, without locking it.
  static absl::StatusOr<std::unique_ptr<FolderLock>> Open(const Path& folder);
  FolderLock(const FolderLock&) = delete;
  FolderLock& operator=(const FolderLock&) = delete;
  ~FolderLock();

  // False if another process holds it.
  bool TryLock();
  int descriptor() const { return descriptor_; }

 private:
  explicit FolderLock(int descriptor) : descriptor_(descriptor) {}

  const int descriptor_;
};

}  // namespace traind::client

#endif  // TRAIND_CLIENT_FOLDER_LOCK_H_
