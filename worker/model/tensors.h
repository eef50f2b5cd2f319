#ifndef TRAIND_WORKER_MODEL_TENSORS_H_
#define TRAIND_WORKER_MODEL_TENSORS_H_

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "worker/model/config.h"

namespace traind {

// The linear layers, which can carry adapters.
enum class Module { kQuery, kKey, kValue, kOutput, kGate, kUp, kDown, kHead };

inline constexpr Module kBlockModules[] = {Module::kQuery,  Module::kKey,  Module::kValue,
                                           Module::kOutput, Module::kGate, Module::kUp,
                                           Module::kDown};

enum class Norm { kAttention, kMlp, kQuery, kKey, kFinal };

// One linear layer of a model. The head's `layer` is the number of blocks.
struct ModuleId {
  int layer = 0;
  Module module = Module::kQuery;

  auto operator<=>(const ModuleId&) const = default;
};

// A linear layer's weight is [out, in].
struct LinearShape {
  int64_t out = 0;
  int64_t in = 0;
  bool bias = false;
};

struct TensorSpec {
  std::string name;
  std::vector<int64_t> shape;

  int64_t elements() const;
};

inline constexpr char kEmbeddingName[] = "model.embed_tokens.weight";

// Such as "q_proj" or "lm_head".
std::string_view NameOf(Module module);
// Such as "model.layers.3.self_attn.q_proj" or "lm_head".
std::string PathOf(ModuleId id);
// Such as "model.layers.3.input_layernorm.weight". `layer` is ignored for the final norm.
std::string NormName(int layer, Norm norm);
LinearShape ShapeOf(const ModelConfig& config, Module module);

// Every tensor of the model, by transformers' names. A tied head is listed only as the embedding.
std::vector<TensorSpec> ListTensors(const ModelConfig& config);
int64_t CountParameters(const ModelConfig& config);

}  // namespace traind

#endif  // TRAIND_WORKER_MODEL_TENSORS_H_
