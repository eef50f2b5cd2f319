#include "client/folder_lock.h"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include "absl/strings/str_cat.h"

namespace traind::client {

absl::StatusOr<std::unique_ptr<FolderLock>> FolderLock::Open(const Path& folder) {
  const Path path = folder / "lock";
  const int descriptor = open(path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0600);
  if (descriptor < 0)
    return absl::ErrnoToStatus(errno, absl::StrCat("cannot open ", path.string()));
  return std::unique_ptr<FolderLock>(new FolderLock(descriptor));
}

FolderLock::~FolderLock() { close(descriptor_); }

bool FolderLock::TryLock() { return flock(descriptor_, LOCK_EX | LOCK_NB) == 0; }

}  // namespace traind::client
