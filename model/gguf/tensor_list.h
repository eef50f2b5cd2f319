#ifndef TRAIND_MODEL_GGUF_TENSOR_LIST_H_
#define TRAIND_MODEL_GGUF_TENSOR_LIST_H_

#include <vector>

#include "model/gguf/architecture.h"
#include "model/gguf/gguf_tensor.h"

namespace traind {

// Every tensor that llama.cpp loads for the model's text, under its names and in its layouts.
std::vector<GgufTensor> ListGgufTensors(const GgufArchitecture& architecture,
                                        const ModelConfig& model);

}  // namespace traind

#endif  // TRAIND_MODEL_GGUF_TENSOR_LIST_H_
