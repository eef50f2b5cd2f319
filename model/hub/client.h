#ifndef TRAIND_MODEL_HUB_CLIENT_H_
#define TRAIND_MODEL_HUB_CLIENT_H_

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "model/hub/http.h"

namespace traind::hub {

enum class RepoType { kModel, kDataset };

struct Commit {
  std::string hash;
  std::vector<std::string> files;
};

struct RemoteFile {
  std::string name;
  // Where to ask for it.
  std::string path;
  // Names its blob in the cache: the SHA-256 of a large file, or Git's hash of a small one.
  std::string etag;
  int64_t size = 0;
};

bool IsCommitHash(const std::string& text);
// Whether a Client failed because the hub is busy or cannot be reached, and that as a clause.
bool IsAway(const absl::Status& failure);
std::string DescribeAbsence(const absl::Status& failure);

// How a client waits for a hub that is busy.
struct Waiting {
  // For each call.
  absl::Duration patience;
  // Called at least once a second. An error stops the call.
  std::function<absl::Status()> tick;
  // Hears the cause, once for each call that has to wait long.
  std::function<void(std::string_view)> warn;
};

// The hub's answers about one repository. What the user can cure, such as a wrong name or a missing
// token, is bad input. A hub that is away is kUnavailable. One that limits our rate or reports a
// fault of its own is asked again, and is kDeadlineExceeded once the patience is spent.
class Client {
 public:
  Client(Settings settings, RepoType type, std::string id, Waiting waiting)
      : settings_(std::move(settings)),
        type_(type),
        id_(std::move(id)),
        waiting_(std::move(waiting)) {}

  absl::StatusOr<Commit> Resolve(const std::string& revision) const;
  absl::StatusOr<RemoteFile> Describe(const std::string& commit, const std::string& name) const;
  absl::Status Download(const RemoteFile& file, int64_t first_byte,
                        std::function<absl::Status(std::string_view)> sink) const;

 private:
  absl::StatusOr<Response> Ask(Request request) const;
  absl::Status Sleep(absl::Duration time) const;
  std::string DescribeBusy(const Response& response) const;
  absl::Status Explain(const Response& response) const;

  Settings settings_;
  RepoType type_;
  std::string id_;
  Waiting waiting_;
};

}  // namespace traind::hub

#endif  // TRAIND_MODEL_HUB_CLIENT_H_
