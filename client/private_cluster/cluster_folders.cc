#include "client/private_cluster/cluster_folders.h"

#include <algorithm>
#include <cstdlib>

#include "absl/strings/string_view.h"
#include "client/folder_lock.h"
#include "common/status_macros.h"

namespace traind::client {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kRecordName = "job.pb";

constexpr std::string_view kOutputName = "output-folder";
// A younger folder's owner may not have locked it yet.
constexpr std::chrono::minutes kAbandonedAfter(10);

absl::StatusOr<Path> Root() {
  const Path state = absl::NullSafeStringView(getenv("XDG_STATE_HOME"));
  const Path home = absl::NullSafeStringView(getenv("HOME"));
  const Path base = state.is_absolute() ? state : home / ".local/state";
  if (base.is_absolute()) return base / "traind/private-v1";
  return BadInput("a private cluster needs a folder for its state; set HOME or XDG_STATE_HOME");
}

void RemoveAbandoned(const Path& root) {
  std::error_code error;
  for (const fs::directory_entry& entry : fs::directory_iterator(root, error)) {
    const auto age = fs::file_time_type::clock::now() - entry.last_write_time(error);
    if (error || age < kAbandonedAfter || HasJobRecord(entry)) continue;
    const auto lock = FolderLock::Open(entry);
    if (lock.ok() && (*lock)->TryLock()) fs::remove_all(entry, error);
  }
}

}  // namespace

absl::StatusOr<Path> CreateClusterFolder() {
  ASSIGN_OR_RETURN(const Path root, Root());
  RETURN_IF_ERROR(CreateFolders(root));
  RemoveAbandoned(root);
  std::string folder = root / "XXXXXX";
  if (mkdtemp(folder.data()) != nullptr) return folder;
  return absl::ErrnoToStatus(errno, absl::StrCat("cannot create a folder in ", root.native()));
}

absl::Status RecordJob(const Path& folder, const v1::Job& job) {
  return WriteFile(folder / kRecordName, job.SerializeAsString());
}

bool HasJobRecord(const Path& folder) {
  // When in doubt it has one, since a folder without one is removed.
  std::error_code error;
  return fs::exists(folder / kRecordName, error) || error;
}

absl::Status RecordOutputFolder(const Path& folder, const Path& output) {
  return WriteFile(folder / kOutputName, output.native());
}

absl::StatusOr<Path> RecordedOutputFolder(const Path& folder) {
  ASSIGN_OR_RETURN(const std::string output, ReadFile(folder / kOutputName));
  return Path(output);
}

absl::StatusOr<std::vector<PrivateJob>> RecordedJobs() {
  ASSIGN_OR_RETURN(const Path root, Root());
  std::vector<PrivateJob> jobs;
  std::error_code ignored;
  for (const fs::directory_entry& entry : fs::directory_iterator(root, ignored)) {
    PrivateJob found{.folder = entry};
    const absl::StatusOr<std::string> record = ReadFile(found.folder / kRecordName);
    if (record.ok() && found.job.ParseFromString(*record)) jobs.push_back(std::move(found));
  }
  std::ranges::sort(jobs, std::greater(), [](const PrivateJob& found) {
    return std::pair(found.job.create_time().seconds(), found.job.create_time().nanos());
  });
  return jobs;
}

}  // namespace traind::client
