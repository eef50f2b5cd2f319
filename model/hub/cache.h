#ifndef TRAIND_MODEL_HUB_CACHE_H_
#define TRAIND_MODEL_HUB_CACHE_H_

#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "common/file.h"
#include "model/hub/blob.h"
#include "model/hub/client.h"

namespace traind::hub {

// One repository's part of huggingface_hub's cache. The layout and the locks are that library's, so
// both can use it at once: blobs/ETAG holds a file, snapshots/COMMIT/NAME links to it, and
// refs/REVISION holds a commit. traind/ holds our own records.
class Cache {
 public:
  Cache(const Path& root, const std::string& id, RepoType type = RepoType::kModel);

  Path Snapshot(const std::string& commit) const { return folder_ / "snapshots" / commit; }
  bool Has(const std::string& commit, const std::string& name) const;
  // What the snapshot's file links to, if it is a link.
  std::optional<Path> BlobOf(const std::string& commit, const std::string& name) const;
  // The commit that `revision` last stood for, if it has a snapshot.
  std::optional<std::string> Recall(const std::string& revision) const;
  absl::Status Remember(const std::string& revision, const std::string& commit) const;

  // A snapshot may hold any part of a commit, so these say what else the hub has.
  absl::Status RememberFiles(const Commit& commit) const;
  // Nothing if neither we nor that library have recorded it.
  std::optional<std::vector<std::string>> HubFiles(const std::string& commit) const;
  std::optional<bool> HubHas(const std::string& commit, const std::string& name) const;
  // The empty file by which that library records that the hub lacks `name`.
  Path MarkOfAbsence(const std::string& commit, const std::string& name) const {
    return folder_ / ".no_exist" / commit / name;
  }

  // Continues any earlier download, and links the file into the snapshot once it is verified.
  // `lease` is as in Blob.
  absl::Status Fetch(const Client& client, const std::string& commit, const RemoteFile& file,
                     Lease* lease, const Progress& progress) const;

 private:
  Path ListOfFiles(const std::string& commit) const {
    return folder_ / "traind" / (commit + ".files");
  }

  Path folder_;
  Path locks_;
};

}  // namespace traind::hub

#endif  // TRAIND_MODEL_HUB_CACHE_H_
