#ifndef TRAIND_ENGINE_EXPORT_STREAMED_MODEL_H_
#define TRAIND_ENGINE_EXPORT_STREAMED_MODEL_H_

#include <vector>

#include "absl/status/statusor.h"
#include "engine/task.h"
#include "model/weights/weight_reader.h"

namespace traind::engine {

// The log-probability of each token of a few short rows, in fp32 on the CPU. The weights are read
// as they are used, a few megabytes at a time, so the model may be of any size.
absl::StatusOr<std::vector<float>> StreamedLogProbs(const ModelConfig& model, WeightReader read,
                                                    const TokenRows& rows, int threads);

}  // namespace traind::engine

#endif  // TRAIND_ENGINE_EXPORT_STREAMED_MODEL_H_
