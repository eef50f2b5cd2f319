#include "worker/model/tensors.h"

#include <functional>
#include <numeric>

#include "absl/strings/str_cat.h"

namespace traind {
namespace {

void AddLinear(const ModelConfig& config, ModuleId id, std::vector<TensorSpec>& tensors) {
  const LinearShape shape = ShapeOf(config, id.module);
  tensors.push_back({PathOf(id) + ".weight", {shape.out, shape.in}});
  if (shape.bias) tensors.push_back({PathOf(id) + ".bias", {shape.out}});
}

void AddBlock(const ModelConfig& config, int layer, std::vector<TensorSpec>& tensors) {
  tensors.push_back({NormName(layer, Norm::kAttention), {config.hidden_size}});
  tensors.push_back({NormName(layer, Norm::kMlp), {config.hidden_size}});
  if (config.qk_norm) {
    tensors.push_back({NormName(layer, Norm::kQuery), {config.head_dim}});
    tensors.push_back({NormName(layer, Norm::kKey), {config.head_dim}});
  }
  for (const Module module : kBlockModules) AddLinear(config, {layer, module}, tensors);
}

}  // namespace

int64_t TensorSpec::elements() const {
  return std::accumulate(shape.begin(), shape.end(), int64_t{1}, std::multiplies<>());
}

std::string_view NameOf(Module module) {
  constexpr std::string_view kNames[] = {"q_proj",    "k_proj",  "v_proj",    "o_proj",
                                         "gate_proj", "up_proj", "down_proj", "lm_head"};
  return kNames[static_cast<int>(module)];
}

std::string PathOf(ModuleId id) {
  if (id.module == Module::kHead) return std::string(NameOf(id.module));
  const char* part = id.module <= Module::kOutput ? ".self_attn." : ".mlp.";
  return absl::StrCat("model.layers.", id.layer, part, NameOf(id.module));
}

std::string NormName(int layer, Norm norm) {
  if (norm == Norm::kFinal) return "model.norm.weight";
  constexpr std::string_view kNames[] = {"input_layernorm", "post_attention_layernorm",
                                         "self_attn.q_norm", "self_attn.k_norm"};
  return absl::StrCat("model.layers.", layer, ".", kNames[static_cast<int>(norm)], ".weight");
}

LinearShape ShapeOf(const ModelConfig& config, Module module) {
  switch (module) {
    case Module::kQuery:
      return {config.query_size(), config.hidden_size, config.qkv_bias};
    case Module::kKey:
    case Module::kValue:
      return {config.kv_size(), config.hidden_size, config.qkv_bias};
    case Module::kOutput:
      return {config.hidden_size, config.query_size(), config.output_bias};
    case Module::kGate:
    case Module::kUp:
      return {config.intermediate_size, config.hidden_size, config.mlp_bias};
    case Module::kDown:
      return {config.hidden_size, config.intermediate_size, config.mlp_bias};
    case Module::kHead:
      break;
  }
  return {config.vocab_size, config.hidden_size, false};
}

std::vector<TensorSpec> ListTensors(const ModelConfig& config) {
  std::vector<TensorSpec> tensors = {{kEmbeddingName, {config.vocab_size, config.hidden_size}}};
  for (int layer = 0; layer < config.layers; ++layer) AddBlock(config, layer, tensors);
  tensors.push_back({NormName(0, Norm::kFinal), {config.hidden_size}});
  if (!config.tied) AddLinear(config, {config.layers, Module::kHead}, tensors);
  return tensors;
}

int64_t CountParameters(const ModelConfig& config) {
  int64_t count = 0;
  for (const TensorSpec& tensor : ListTensors(config)) count += tensor.elements();
  return count;
}

}  // namespace traind
