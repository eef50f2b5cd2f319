#ifndef TRAIND_WORKER_AGENT_FILES_MODEL_STAMP_H_
#define TRAIND_WORKER_AGENT_FILES_MODEL_STAMP_H_

#include <string>

#include "absl/status/statusor.h"
#include "common/file.h"

namespace traind::agent {

// Differs once any file in a model's folder has been added, removed, replaced or written to, even
// if its size and its time of modification were kept. It reads none of them.
absl::StatusOr<std::string> StampModel(const Path& folder);

}  // namespace traind::agent

#endif  // TRAIND_WORKER_AGENT_FILES_MODEL_STAMP_H_
