#include "client/output_folder.h"

#include <unistd.h>

#include <algorithm>
#include <set>

#include "absl/strings/ascii.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "client/paths.h"
#include "common/route.h"
#include "common/rpc/errors.h"
#include "common/sha256.h"
#include "common/status_macros.h"

namespace traind::client {
namespace {

namespace fs = std::filesystem;
using Names = std::set<std::string>;

constexpr std::string_view kListName = ".traind-files";
constexpr std::string_view kListHeader = "traind files, version 1";
constexpr std::string_view kStagingName = ".traind-partial";
// What a job may leave at the top of the folder.
constexpr const char* kResults[] = {"adapter",      "merged",         "gguf",
                                    "trials",       "tensorboard",    "metrics.jsonl",
                                    "deltas.jsonl", "summary.json",   "report.html",
                                    "trace.json",   "held_out.jsonl", "held_out_index.json"};

// A relative path that stays inside the folder, and clear of our hidden files.
bool IsSafeName(std::string_view name) {
  const std::vector<std::string_view> parts = absl::StrSplit(name, '/');
  const auto unsafe = [](std::string_view part) { return part.empty() || part.front() == '.'; };
  return std::ranges::none_of(parts, unsafe) && std::ranges::none_of(name, absl::ascii_iscntrl);
}

fs::file_status StatusOfLink(const Path& path) {
  std::error_code ignored;
  return fs::symlink_status(path, ignored);
}

// The first parent of `name` that is there but is no real folder; or else empty.
Path BlockingParent(const Path& folder, const std::string& name) {
  Path parent = folder;
  for (const Path& part : Path(name).parent_path()) {
    const fs::file_status status = StatusOfLink(parent /= part);
    if (fs::exists(status) && !fs::is_directory(status)) return parent;
  }
  return {};
}

Names OurFiles(const Path& folder) {
  const std::string text = ReadFile(folder / kListName).value_or("");
  const std::vector<std::string> lines = absl::StrSplit(text, '\n');
  Names names;
  if (lines.front() != kListHeader) return names;
  std::copy_if(lines.begin() + 1, lines.end(), std::inserter(names, names.end()),
               [&](const std::string& name) {
                 return IsSafeName(name) && BlockingParent(folder, name).empty() &&
                        fs::is_regular_file(StatusOfLink(folder / name));
               });
  return names;
}

absl::Status WriteList(const Path& folder, const Names& names) {
  return WriteFile(folder / kListName,
                   absl::StrCat(kListHeader, "\n", absl::StrJoin(names, "\n"), "\n"));
}

absl::Status Move(const Path& from, const Path& to) {
  RETURN_IF_ERROR(CreateFolders(to.parent_path()));
  if (std::rename(from.c_str(), to.c_str()) == 0) return absl::OkStatus();
  return absl::ErrnoToStatus(errno, absl::StrCat("cannot move a file to ", to.native()));
}

absl::StatusOr<Path> MoveAside(const Path& path) {
  Path free = path.native() + ".old";
  for (int n = 2; fs::exists(StatusOfLink(free)); ++n)
    free = absl::StrCat(path.native(), ".old", n);
  RETURN_IF_ERROR(Move(path, free));
  return free;
}

// As against damage on the way, which another try mends.
bool IsLostByCoordinator(const absl::Status& status) {
  return HasReason(status) && (ReasonOf(status) == v1::CALL_ERROR_DATA_DAMAGED ||
                               ReasonOf(status) == v1::CALL_ERROR_BLOB_NOT_FOUND);
}

// Also removes the parents that this leaves empty.
void Remove(const Path& folder, Path name) {
  std::error_code ignored;
  while (!name.empty() && fs::remove(folder / name, ignored)) name = name.parent_path();
}

}  // namespace

absl::Status OutputFolder::Check() const {
  const std::string shown = ShownPath(path_);
  Path existing = path_;
  while (!fs::exists(StatusOfLink(existing)) && existing.has_relative_path()) {
    existing = existing.parent_path();
  }
  std::error_code error;
  if (!fs::is_directory(existing, error) || access(existing.c_str(), W_OK | X_OK) != 0) {
    return BadInput("results cannot go to ", shown, ": ", ShownPath(existing),
                    " is not a folder that you may write in; choose another");
  }
  if (overwrite_) return absl::OkStatus();
  for (const fs::directory_entry& entry : fs::directory_iterator(path_, error)) {
    if (entry.path().filename() == kStagingName || entry.path().filename() == kListName) continue;
    return BadInput("the output folder ", shown,
                    " is not empty; choose another, or pass --overwrite to replace its results");
  }
  return absl::OkStatus();
}

absl::Status OutputFolder::CheckSpares(const std::string& key, const Path& input) const {
  std::error_code ignored;
  if (!fs::exists(input, ignored)) return absl::OkStatus();
  for (const Path& step : RoutesInto(input)) {
    if (std::ranges::count(kResults, step.filename().native()) == 0 ||
        !fs::equivalent(step.parent_path(), path_, ignored)) {
      continue;
    }
    return BadInput("the results would replace ", ShownPath(path_ / step.filename()),
                    ", which the job reads as ", key,
                    "; choose another output folder, or move that out of it");
  }
  return absl::OkStatus();
}

absl::StatusOr<Installation> OutputFolder::Install(const std::vector<v1::FileRef>& files,
                                                   const Download& download) const {
  for (const v1::FileRef& file : files) {
    if (IsSafeName(file.name()) && std::ranges::all_of(file.sha256(), absl::ascii_isxdigit))
      continue;
    return absl::DataLossError(
        absl::StrCat("the coordinator lists a result with an unsafe name: ", file.name()));
  }
  RETURN_IF_ERROR(Check());
  const Path staging = path_ / kStagingName;
  RETURN_IF_ERROR(CreateFolders(staging));
  ASSIGN_OR_RETURN(File lock, File::OpenToAppend(staging / "lock"));
  // A file system without locks can still take results.
  if (!lock.TryLock().value_or(true)) {
    return absl::AbortedError(absl::StrCat("another command is writing to ", ShownPath(path_)));
  }
  Installation installation;
  std::vector<std::string> lost;
  for (const v1::FileRef& file : files) {
    const Path path = staging / "files" / file.name();
    const bool staged = Sha256OfFile(path).value_or("missing") == file.sha256();
    const absl::Status status = staged ? absl::OkStatus() : download(file, path);
    if (IsLostByCoordinator(status)) {
      lost.push_back(file.name());
      continue;
    }
    RETURN_IF_ERROR(status);
    installation.files.push_back(file);
  }
  const std::string loss = absl::StrCat("these results are lost or damaged on the coordinator: ",
                                        absl::StrJoin(lost, ", "));
  if (!lost.empty() && !OutputFolder(path_, /*overwrite=*/false).Check().ok()) {
    return absl::DataLossError(loss + "; fetch the other results into an empty folder");
  }
  RETURN_IF_ERROR(Replace(staging / "files", installation));
  std::error_code ignored;
  fs::remove_all(staging, ignored);
  if (lost.empty()) return installation;
  return absl::DataLossError(absl::StrCat(loss, "; the other results are in ", ShownPath(path_)));
}

absl::Status OutputFolder::Replace(const Path& staging, Installation& installation) const {
  const Names old_names = OurFiles(path_);
  Names new_names;
  for (const v1::FileRef& file : installation.files) {
    new_names.insert(file.name());
    Path blocker = BlockingParent(path_, file.name());
    if (blocker.empty()) blocker = path_ / file.name();
    if (old_names.contains(file.name()) || !fs::exists(StatusOfLink(blocker))) continue;
    ASSIGN_OR_RETURN(installation.moved_aside.emplace_back(), MoveAside(blocker));
  }
  // Listing both sets first keeps them ours, should we be killed halfway.
  Names all = old_names;
  all.insert(new_names.begin(), new_names.end());
  RETURN_IF_ERROR(WriteList(path_, all));
  for (const std::string& name : new_names) RETURN_IF_ERROR(Move(staging / name, path_ / name));
  for (const std::string& name : old_names) {
    if (!new_names.contains(name)) Remove(path_, name);
  }
  const auto has = [](const Names& names, const std::string& folder) {
    return std::ranges::any_of(names, [&](auto& name) { return name.starts_with(folder + "/"); });
  };
  for (const char* merge : {"merged", "gguf"}) {
    if (has(old_names, "adapter") && !has(new_names, merge) &&
        fs::exists(StatusOfLink(path_ / merge))) {
      installation.outdated.push_back(path_ / merge);
    }
  }
  return WriteList(path_, new_names);
}

std::string DefaultFolderName(const std::string& job_name, const std::string& job_id) {
  std::string name = absl::StrCat(job_name, "-", job_id);
  const auto unsafe = [](unsigned char c) {
    return c < 0x80 && !absl::ascii_isalnum(c) && c != '.' && c != '_';
  };
  std::ranges::replace_if(name, unsafe, '-');
  return name.erase(0, name.find_first_not_of(".-"));
}

}  // namespace traind::client
