#ifndef TRAIND_ENGINE_EXPORT_GGUF_EXPORT_H_
#define TRAIND_ENGINE_EXPORT_GGUF_EXPORT_H_

#include "engine/entry_points.h"
#include "model/weights/weight_reader.h"

namespace traind::engine {

// Writes the `merged` weights of `model` as the task's model.gguf; then reopens and checks it.
absl::StatusOr<MergeOutcome> ExportAsGguf(const MergeTask& task, const ModelConfig& model,
                                          WeightReader base, WeightReader merged);

}  // namespace traind::engine

#endif  // TRAIND_ENGINE_EXPORT_GGUF_EXPORT_H_
