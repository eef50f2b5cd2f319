#include "worker/agent/files/model_stamp.h"

#include <fcntl.h>
#include <sys/stat.h>

#include <algorithm>
#include <tuple>

#include "absl/strings/str_join.h"
#include "common/status_macros.h"
#include "worker/model/model_files.h"

namespace traind::agent {

absl::StatusOr<std::string> StampModel(const Path& folder) {
  ASSIGN_OR_RETURN(std::vector<std::string> names, ListFolder(folder));
  std::ranges::sort(names);
  std::string stamp;
  for (const std::string& name : names) {
    // A network file system would otherwise answer from its cache.
    struct statx file{};
    if (statx(AT_FDCWD, (folder / name).c_str(), AT_STATX_FORCE_SYNC, STATX_BASIC_STATS, &file) !=
            0 ||
        !S_ISREG(file.stx_mode)) {
      continue;
    }
    const std::tuple identity(name, file.stx_dev_major, file.stx_dev_minor, file.stx_ino,
                              file.stx_size, file.stx_mtime.tv_sec, file.stx_mtime.tv_nsec,
                              file.stx_ctime.tv_sec, file.stx_ctime.tv_nsec);
    absl::StrAppend(&stamp, absl::StrJoin(identity, "/"), "/");
  }
  return stamp;
}

}  // namespace traind::agent
