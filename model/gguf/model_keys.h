#ifndef TRAIND_MODEL_GGUF_MODEL_KEYS_H_
#define TRAIND_MODEL_GGUF_MODEL_KEYS_H_

#include <vector>

#include "model/gguf/architecture.h"
#include "model/gguf/metadata.h"

namespace traind {

// Sets the keys from which llama.cpp builds the model's graph.
void SetModelKeys(const GgufArchitecture& architecture, const ModelConfig& model,
                  GgufMetadata& metadata);

// The tensor rope_freqs that goes with those keys. Empty where they need none.
std::vector<float> RopeDivisorsOf(const GgufArchitecture& architecture, const ModelConfig& model);

}  // namespace traind

#endif  // TRAIND_MODEL_GGUF_MODEL_KEYS_H_
