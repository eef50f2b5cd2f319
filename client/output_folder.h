#ifndef TRAIND_CLIENT_OUTPUT_FOLDER_H_
#define TRAIND_CLIENT_OUTPUT_FOLDER_H_

#include <functional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "common/file.h"
#include "traind/v1/blob_service.pb.h"

namespace traind::client {

struct Installation {
  std::vector<v1::FileRef> files;
  // The new names of other people's files that were in the way.
  std::vector<Path> moved_aside;
  // Merges that no job wrote, and that so stay beside an adapter that has been replaced.
  std::vector<Path> outdated;
};

// Where a job's results go. A hidden list in the folder says which files are ours: overwriting
// replaces those and no others, and only once every new file has arrived.
class OutputFolder {
 public:
  using Download = std::function<absl::Status(const v1::FileRef&, const Path&)>;

  OutputFolder(Path path, bool overwrite) : path_(std::move(path)), overwrite_(overwrite) {}

  const Path& path() const { return path_; }
  // Whether results could be installed. It creates nothing, so it suits a check before training.
  absl::Status Check() const;
  // Bad input if installing results could replace, remove or rename what the key of a job names.
  absl::Status CheckSpares(const std::string& key, const Path& input) const;
  // A download that was cut off is kept for the next try. Files that the coordinator has lost are
  // kDataLoss, and the others are then installed only into an empty folder.
  absl::StatusOr<Installation> Install(const std::vector<v1::FileRef>& files,
                                       const Download& download) const;

 private:
  absl::Status Replace(const Path& staging, Installation& installation) const;

  Path path_;
  bool overwrite_;
};

// "<name>-<id>", in characters that are safe in a path.
std::string DefaultFolderName(const std::string& job_name, const std::string& job_id);

}  // namespace traind::client

#endif  // TRAIND_CLIENT_OUTPUT_FOLDER_H_
