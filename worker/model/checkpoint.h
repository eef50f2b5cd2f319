#ifndef TRAIND_WORKER_MODEL_CHECKPOINT_H_
#define TRAIND_WORKER_MODEL_CHECKPOINT_H_

#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "common/file.h"
#include "worker/model/config.h"
#include "worker/model/tensor_source.h"

namespace traind {

// The names of the files that a model.safetensors.index.json spreads the weights over.
absl::StatusOr<std::vector<std::string>> ListShards(const Path& index);

// Opens the safetensors weights in `folder`, one file or an index, reading only their headers (and
// a few samples of a tied head that is stored twice).
// Every tensor of `config` must be there with its shape, and no unknown one.
absl::StatusOr<std::unique_ptr<TensorSource>> OpenCheckpoint(const Path& folder,
                                                             const ModelConfig& config);

}  // namespace traind

#endif  // TRAIND_WORKER_MODEL_CHECKPOINT_H_
