#ifndef TRAIND_WORKER_MODEL_HUB_CLIENT_H_
#define TRAIND_WORKER_MODEL_HUB_CLIENT_H_

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "worker/model/hub/http.h"

namespace traind::hub {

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

// The hub's answers about one model. What the user can cure, such as a wrong name or a missing
// token, is bad input; a hub that is away or overloaded is kUnavailable.
class Client {
 public:
  // An error from `tick` stops any call.
  Client(Settings settings, std::string id, std::function<absl::Status()> tick)
      : settings_(std::move(settings)), id_(std::move(id)), tick_(std::move(tick)) {}

  absl::StatusOr<Commit> Resolve(const std::string& revision) const;
  absl::StatusOr<RemoteFile> Describe(const std::string& commit, const std::string& name) const;
  absl::Status Download(const RemoteFile& file, int64_t first_byte,
                        std::function<absl::Status(std::string_view)> sink) const;

 private:
  absl::StatusOr<Response> Ask(Request request) const;
  absl::Status Explain(const Response& response) const;

  Settings settings_;
  std::string id_;
  std::function<absl::Status()> tick_;
};

}  // namespace traind::hub

#endif  // TRAIND_WORKER_MODEL_HUB_CLIENT_H_
