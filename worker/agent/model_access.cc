#include "worker/agent/model_access.h"

#include <algorithm>

#include "common/status_macros.h"
#include "worker/model/model_folder.h"

namespace traind::agent {

namespace fs = std::filesystem;

absl::StatusOr<ModelAccess> ModelAccess::Create(const std::vector<Path>& roots,
                                                std::string worker_name) {
  ModelAccess access;
  access.worker_name_ = std::move(worker_name);
  for (const Path& root : roots) {
    std::error_code error;
    if (!fs::is_directory(root, error)) {
      return BadInput("--model-root ", root.native(), " is not a folder");
    }
    access.roots_.push_back(fs::canonical(root, error));
    if (error) return BadInput("--model-root ", root.native(), ": ", error.message());
  }
  return access;
}

absl::Status ModelAccess::Check(const std::string& source) const {
  if (!source.starts_with('/')) {
    if (IsHubId(source)) return absl::OkStatus();
    return BadInput("\"", source, "\" is neither a hub id (owner/name) nor an absolute path");
  }
  std::error_code error;
  const Path resolved = fs::weakly_canonical(source, error);
  const auto holds = [&](const Path& root) {
    return std::ranges::mismatch(root, resolved).in1 == root.end();
  };
  if (error || std::ranges::none_of(roots_, holds)) {
    return BadInput(source, " is not under a --model-root of worker ", worker_name_,
                    "; move the model under one, start the worker with one, or give a hub id");
  }
  if (fs::exists(source, error)) return absl::OkStatus();
  return BadInput(source, " does not exist on worker ", worker_name_,
                  "; give a model's folder or a hub id");
}

}  // namespace traind::agent
