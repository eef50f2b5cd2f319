#include "model/hub/lease.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <set>
#include <utility>

#include "absl/strings/str_split.h"
#include "absl/time/clock.h"
#include "common/bytes.h"
#include "common/daemon/sleep.h"
#include "common/random_hex.h"
#include "common/status_macros.h"
#include "model/hub/own_blobs.h"
#include "model/hub/settings.h"
#include "model/model_files.h"

namespace traind::hub {
namespace {

namespace fs = std::filesystem;

// Also how long a lease that has lapsed stays so.
constexpr absl::Duration kRenewal = absl::Seconds(5);
// The lease of a process that was killed ends so. It allows for clocks that differ.
constexpr auto kExpiry = std::chrono::minutes(30);

// `paths` are blobs and snapshots.
std::set<Path> BlobsOf(const std::vector<Path>& paths) {
  std::set<Path> blobs(paths.begin(), paths.end());
  for (const Path& path : paths) {
    for (const auto& [link, blob] : ListLinks(path)) blobs.insert(blob);
  }
  return blobs;
}

}  // namespace

absl::StatusOr<std::shared_ptr<Lease>> Lease::Take(Log log) {
  ASSIGN_OR_RETURN(const std::optional<int64_t> limit, ReadCacheLimit());
  return std::shared_ptr<Lease>(new Lease(limit, std::move(log)));
}

Lease::Lease(std::optional<int64_t> limit, Log log)
    : cache_(CacheFolder()),
      file_(cache_ / ".locks" / "traind" / (RandomHex(16) + ".lease")),
      limit_(limit),
      log_(std::move(log)),
      renewer_([this](const std::stop_token& stop) {
        while (SleepFor(kRenewal, stop)) Renew();
      }) {}

Lease::~Lease() {
  // First, or it could write the file again.
  renewer_ = {};
  for (const Path& blob : BlobsOf(held_)) NoteUse(blob);
  ::unlink(file_.c_str());
}

// So that nothing is held between another's look at the leases and its removals.
absl::StatusOr<std::optional<File>> Lease::AwaitTurn(const Tick& tick) const {
  CreateFolders(file_.parent_path()).IgnoreError();
  absl::StatusOr<File> lock = File::OpenToAppend(file_.parent_path() / "lock");
  if (!lock.ok()) return std::nullopt;
  while (!lock->TryLock().value_or(true)) {
    RETURN_IF_ERROR(tick());
    absl::SleepFor(absl::Milliseconds(20));
  }
  return *std::move(lock);
}

absl::Status Lease::Hold(const Path& path, const Tick& tick) {
  if (std::ranges::count(held_, path) > 0) return absl::OkStatus();
  ASSIGN_OR_RETURN(const std::optional<File> turn, AwaitTurn(tick));
  held_.push_back(path);
  absl::MutexLock lock(mutex_);
  // Other machines may mount the cache elsewhere.
  lines_ += path.lexically_relative(cache_).native() + "\n";
  Write();
  return absl::OkStatus();
}

void Lease::Write() {
  absl::Status status = CreateFolders(file_.parent_path());
  if (status.ok()) status = WriteFile(file_, lines_);
  if (std::exchange(unwritten_, !status.ok()) || status.ok()) return;
  log_(absl::StrCat("a process that makes room in the model cache may remove weights that are in ",
                    "use here, until their lease can be written: ", status.message()));
}

void Lease::Renew() {
  absl::MutexLock lock(mutex_);
  if (lines_.empty()) return;
  if (!unwritten_) {
    if (::utimensat(AT_FDCWD, file_.c_str(), nullptr, 0) == 0) return;
    log_(absl::StrCat("the lease ", file_.native(), " has expired or was removed, and is taken ",
                      "again; weights that are in use here may have left the model cache"));
  }
  Write();
}

absl::StatusOr<std::vector<Path>> Lease::HeldByOthers() const {
  std::vector<Path> held;
  // A disk that is too full for this folder has no leases, and most needs the room.
  std::error_code error;
  if (!fs::exists(file_.parent_path(), error) && !error) return held;
  ASSIGN_OR_RETURN(const std::vector<std::string> names, ListFolder(file_.parent_path()));
  for (const std::string& name : names) {
    const Path path = file_.parent_path() / name;
    if (path.extension() != ".lease" || path == file_) continue;
    // Read first, since opening a file has NFS look up its time afresh.
    const absl::StatusOr<std::string> lines = ReadFile(path);
    std::error_code gone;
    const fs::file_time_type renewed = fs::last_write_time(path, gone);
    if (!gone && fs::file_time_type::clock::now() - renewed > kExpiry) {
      ::unlink(path.c_str());
      continue;
    }
    if (absl::IsNotFound(lines.status())) continue;
    RETURN_IF_ERROR(lines.status());
    for (const std::string_view line : absl::StrSplit(*lines, '\n', absl::SkipEmpty())) {
      held.push_back(cache_ / line);
    }
  }
  return held;
}

int64_t Lease::Limit() const {
  if (limit_) return *limit_;
  // The first download has yet to make it.
  CreateFolders(cache_).IgnoreError();
  std::error_code unknown;
  const fs::space_info disk = fs::space(cache_, unknown);
  return unknown ? INT64_MAX : static_cast<int64_t>(disk.capacity / 2);
}

absl::Status Lease::MakeRoom(int64_t bytes, const Tick& tick) {
  ASSIGN_OR_RETURN(const std::optional<File> turn, AwaitTurn(tick));
  std::error_code unknown;
  const fs::space_info disk = fs::space(cache_, unknown);
  if (unknown) return absl::OkStatus();
  const absl::StatusOr<std::vector<Path>> others = HeldByOthers();
  if (!others.ok()) {
    log_(absl::StrCat("no room is made in the model cache, since any of it may be in use: ",
                      others.status().message()));
    return absl::OkStatus();
  }
  std::vector<Path> paths = *others;
  paths.insert(paths.end(), held_.begin(), held_.end());
  const std::set<Path> held = BlobsOf(paths);

  std::vector<OwnFile> files = ListOwnFiles(cache_);
  int64_t used = 0;
  for (const OwnFile& file : files) used += file.size;
  std::erase_if(files, [&](const OwnFile& file) { return held.contains(file.blob); });
  int64_t removable = 0;
  for (const OwnFile& file : files) removable += file.size;

  // A download that the disk could never take is no reason to remove anything.
  const int64_t lacking = bytes - static_cast<int64_t>(disk.available);
  if (lacking > removable) return absl::OkStatus();
  const int64_t limit = Limit();
  int64_t excess = std::max(lacking, used + bytes - limit);
  std::ranges::sort(files, {}, &OwnFile::last_use);
  for (const OwnFile& file : files) {
    if (excess <= 0) break;
    if (!Remove(file)) continue;
    excess -= file.size;
    log_(absl::StrCat("removed ", file.path.native(), " (", FormatBytes(file.size),
                      ") to make room in the model cache, whose limit is ", FormatBytes(limit)));
  }
  return absl::OkStatus();
}

}  // namespace traind::hub
