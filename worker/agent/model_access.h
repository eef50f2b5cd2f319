#ifndef TRAIND_WORKER_AGENT_MODEL_ACCESS_H_
#define TRAIND_WORKER_AGENT_MODEL_ACCESS_H_

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "common/file.h"

namespace traind::agent {

// Which models jobs may read on this worker: any on the hub, and folders under its roots.
class ModelAccess {
 public:
  static absl::StatusOr<ModelAccess> Create(const std::vector<Path>& roots,
                                            std::string worker_name);

  // Links and ".." in `source` are resolved first. A refusal is bad input.
  absl::Status Check(const std::string& source) const;

 private:
  std::vector<Path> roots_;
  std::string worker_name_;
};

}  // namespace traind::agent

#endif  // TRAIND_WORKER_AGENT_MODEL_ACCESS_H_
