#ifndef TRAIND_WORKER_AGENT_FILES_SCRATCH_H_
#define TRAIND_WORKER_AGENT_FILES_SCRATCH_H_

#include <memory>

#include "absl/status/statusor.h"
#include "common/file.h"

namespace traind::agent {

// A private folder that is removed with this object or, after a crash, by the next worker to start.
class Scratch {
 public:
  static absl::StatusOr<std::unique_ptr<Scratch>> Create(const Path& parent);
  ~Scratch();

  const Path& path() const { return path_; }

 private:
  Scratch(Path path, File lock) : path_(std::move(path)), lock_(std::move(lock)) {}

  const Path path_;
  const File lock_;
};

}  // namespace traind::agent

#endif  // TRAIND_WORKER_AGENT_FILES_SCRATCH_H_
