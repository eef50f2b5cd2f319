#include "model/hub/cache.h"

#include <openssl/evp.h>

#include <algorithm>
#include <memory>
#include <nlohmann/json.hpp>

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "absl/time/clock.h"
#include "common/bytes.h"
#include "common/status_macros.h"
#include "model/json.h"

namespace traind::hub {
namespace {

namespace fs = std::filesystem;

// In a row, with no byte gained.
constexpr int kMaxFailures = 4;
constexpr absl::Duration kPause = absl::Milliseconds(200);

absl::Status CheckSpace(const Path& folder, int64_t needed) {
  std::error_code unknown;
  const uintmax_t free = fs::space(folder, unknown).available;
  if (unknown || std::cmp_less_equal(needed, free)) return absl::OkStatus();
  return absl::ResourceExhaustedError(
      absl::StrCat("it needs ", FormatBytes(needed), ", and ", folder.native(), " has ",
                   FormatBytes(free), " free; make room, or move the cache with HF_HUB_CACHE"));
}

absl::Status Complete(const Client& client, const RemoteFile& remote, File& partial,
                      const Progress& progress) {
  ASSIGN_OR_RETURN(int64_t size, partial.Size());
  RETURN_IF_ERROR(CheckSpace(partial.path().parent_path(), remote.size - size));
  const auto append = [&](std::string_view bytes) {
    if (std::ssize(bytes) > remote.size - size) return absl::DataLossError("the hub sent too much");
    RETURN_IF_ERROR(partial.Append(bytes));
    size += std::ssize(bytes);
    return progress(size);
  };
  for (int failures = 0; size < remote.size;) {
    const int64_t before = size;
    absl::Status status = client.Download(remote, size, append);
    if (status.ok() && size < remote.size)
      status = absl::UnavailableError("the hub sent too little");
    if (!absl::IsUnavailable(status)) return status;
    failures = size > before ? 0 : failures + 1;
    if (failures == kMaxFailures) return status;
    absl::SleepFor(kPause * failures * failures);
  }
  return absl::OkStatus();
}

// A mirror may use etags that are no known hash; then only the size can be checked.
absl::StatusOr<bool> IsIntact(const File& file, const RemoteFile& remote,
                              const Progress& progress) {
  ASSIGN_OR_RETURN(const int64_t size, file.Size());
  if (size != remote.size) return false;
  const bool is_git_hash = IsCommitHash(remote.etag);
  if (!is_git_hash && remote.etag.size() != 64) return true;
  const std::unique_ptr<EVP_MD_CTX, void (*)(EVP_MD_CTX*)> hash(EVP_MD_CTX_new(), EVP_MD_CTX_free);
  EVP_DigestInit(hash.get(), is_git_hash ? EVP_sha1() : EVP_sha256());
  const std::string git_header = absl::StrCat("blob ", size);
  if (is_git_hash) EVP_DigestUpdate(hash.get(), git_header.c_str(), git_header.size() + 1);
  std::string buffer(kMiB, '\0');
  for (int64_t done = 0; done < size; done += kMiB) {
    const int64_t part = std::min(kMiB, size - done);
    RETURN_IF_ERROR(file.ReadAt(done, buffer.data(), part));
    EVP_DigestUpdate(hash.get(), buffer.data(), part);
    RETURN_IF_ERROR(progress(size));
  }
  unsigned int length = 0;
  EVP_DigestFinal(hash.get(), reinterpret_cast<unsigned char*>(buffer.data()), &length);
  return absl::BytesToHexString(buffer.substr(0, length)) == absl::AsciiStrToLower(remote.etag);
}

}  // namespace

Cache::Cache(const Path& root, const std::string& id, RepoType type) {
  const std::string name = (type == RepoType::kModel ? "models--" : "datasets--") +
                           absl::StrReplaceAll(id, {{"/", "--"}});
  folder_ = root / name;
  locks_ = root / ".locks" / name;
}

bool Cache::Has(const std::string& commit, const std::string& name) const {
  return Exists(Snapshot(commit) / name);
}

std::optional<Path> Cache::BlobOf(const std::string& commit, const std::string& name) const {
  std::error_code no_link;
  const Path target = fs::read_symlink(Snapshot(commit) / name, no_link);
  if (no_link) return std::nullopt;
  return folder_ / "blobs" / target.filename();
}

std::optional<std::string> Cache::Recall(const std::string& revision) const {
  std::string commit =
      IsCommitHash(revision) ? revision : ReadFile(folder_ / "refs" / revision).value_or("");
  absl::StripAsciiWhitespace(&commit);
  if (!IsCommitHash(commit) || !Exists(Snapshot(commit))) return std::nullopt;
  return commit;
}

absl::Status Cache::Remember(const std::string& revision, const std::string& commit) const {
  if (Recall(revision) == commit) return absl::OkStatus();
  const Path ref = folder_ / "refs" / revision;
  RETURN_IF_ERROR(CreateFolders(ref.parent_path()));
  return WriteFile(ref, commit);
}

absl::Status Cache::RememberFiles(const Commit& commit) const {
  const Path list = ListOfFiles(commit.hash);
  if (Exists(list)) return absl::OkStatus();
  RETURN_IF_ERROR(CreateFolders(list.parent_path()));
  return WriteFile(list, absl::StrJoin(commit.files, "\n"));
}

std::optional<std::vector<std::string>> Cache::HubFiles(const std::string& commit) const {
  if (const absl::StatusOr<std::string> list = ReadFile(ListOfFiles(commit)); list.ok()) {
    std::vector<std::string> names = absl::StrSplit(*list, '\n');
    return names;
  }
  // The library's snapshot_download writes it.
  const absl::StatusOr<Json> tree = ReadJsonObject(folder_ / "trees" / (commit + ".json"));
  const Json* files = tree.ok() ? FindField(*tree, "files") : nullptr;
  if (files == nullptr) return std::nullopt;
  std::vector<std::string> names;
  for (const auto& file : files->items()) names.push_back(file.key());
  return names;
}

std::optional<bool> Cache::HubHas(const std::string& commit, const std::string& name) const {
  if (const auto files = HubFiles(commit)) return std::ranges::count(*files, name) > 0;
  if (Exists(MarkOfAbsence(commit, name))) return false;
  return std::nullopt;
}

absl::Status Cache::Fetch(const Client& client, const std::string& commit, const RemoteFile& file,
                          Lease* lease, const Progress& progress) const {
  const auto complete = [&](File& partial) -> absl::Status {
    RETURN_IF_ERROR(Complete(client, file, partial, progress));
    ASSIGN_OR_RETURN(const bool intact, IsIntact(partial, file, progress));
    if (intact) return absl::OkStatus();
    return absl::DataLossError("it arrived damaged: its hash is not the one that the hub gives");
  };
  return FetchBlob({.path = folder_ / "blobs" / file.etag,
                    .link = Snapshot(commit) / file.name,
                    .lock = locks_ / (file.etag + ".lock"),
                    .size = file.size,
                    .lease = lease,
                    .complete = complete},
                   progress);
}

}  // namespace traind::hub
