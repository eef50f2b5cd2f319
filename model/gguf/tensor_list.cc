#include "model/gguf/tensor_list.h"

#include <cmath>
#include <map>
#include <numeric>

#include "absl/strings/str_cat.h"
#include "model/gguf/model_keys.h"
#include "model/tensors.h"

namespace traind {
namespace {

const std::map<Module, std::string_view> kModuleNames = {
    {Module::kQuery, "attn_q"},
    {Module::kKey, "attn_k"},
    {Module::kValue, "attn_v"},
    {Module::kOutput, "attn_output"},
    {Module::kGate, "ffn_gate"},
    {Module::kUp, "ffn_up"},
    {Module::kDown, "ffn_down"},
    {Module::kDeltaQkv, "attn_qkv"},
    {Module::kDeltaGate, "attn_gate"},
    {Module::kDeltaBeta, "ssm_beta"},
    {Module::kDeltaDecay, "ssm_alpha"},
    {Module::kDeltaOutput, "ssm_out"},
    {Module::kRouter, "ffn_gate_inp"},
    {Module::kSharedGate, "ffn_gate_inp_shexp"},
    {Module::kLayerInputGate, "inp_gate"},
    {Module::kLayerInputProjection, "proj"}};

const std::map<Norm, std::string_view> kNormNames = {{Norm::kAttention, "attn_norm"},
                                                     {Norm::kQuery, "attn_q_norm"},
                                                     {Norm::kKey, "attn_k_norm"},
                                                     {Norm::kAttentionOut, "post_attention_norm"},
                                                     {Norm::kMlpOut, "post_ffw_norm"},
                                                     {Norm::kDeltaOut, "ssm_norm"},
                                                     {Norm::kSharedOut, "post_ffw_norm_1"},
                                                     {Norm::kExperts, "pre_ffw_norm_2"},
                                                     {Norm::kExpertsOut, "post_ffw_norm_2"},
                                                     {Norm::kLayerInputOut, "post_norm"}};

const std::map<Parameter, std::string_view> kParameterNames = {
    {Parameter::kConv, "ssm_conv1d.weight"},
    {Parameter::kDecayLog, "ssm_a"},
    {Parameter::kDecayBias, "ssm_dt.bias"},
    {Parameter::kRouterScale, "ffn_gate_inp.scale"},
    {Parameter::kExpertScales, "ffn_down_exps.scale"},
    {Parameter::kLayerScale, "layer_output_scale.weight"}};

// Appends the order that reads [outer, inner] items of `size` rows each as [inner, outer].
void AppendTransposed(int64_t outer, int64_t inner, int64_t size, std::vector<int32_t>& order) {
  const int64_t first = std::ssize(order);
  for (int64_t item = 0; item < outer * inner; ++item) {
    const int64_t source = first + (item % outer * inner + item / outer) * size;
    for (int64_t i = 0; i < size; ++i) order.push_back(static_cast<int32_t>(source + i));
  }
}

// transformers puts each key head's value heads together, and ggml takes the key heads by turns.
// The value heads are the last of `rows`, and have `size` each.
std::vector<int32_t> ValueHeadOrder(const DeltaNetConfig& net, int64_t rows, int64_t size) {
  std::vector<int32_t> order(rows - net.value_heads * size);
  std::iota(order.begin(), order.end(), 0);
  AppendTransposed(net.key_heads, net.value_heads / net.key_heads, size, order);
  return order;
}

class TensorLister {
 public:
  TensorLister(const GgufArchitecture& architecture, const ModelConfig& model)
      : architecture_(architecture), model_(model) {}

  std::vector<GgufTensor> List() && {
    if (std::vector<float> divisors = RopeDivisorsOf(architecture_, model_); !divisors.empty()) {
      tensors_.push_back({.name = "rope_freqs.weight", .rows = std::ssize(divisors)});
      tensors_.back().constants = std::move(divisors);
    }
    // Any rows after the vocabulary's are for images.
    AddMatrix("token_embd", {EmbeddingName(model_)}, {model_.vocab_size, model_.hidden_size});
    if (model_.layer_input_size > 0) {
      AddMatrix("per_layer_token_embd", {LayerEmbeddingName(model_)},
                {model_.vocab_size, model_.num_layers() * model_.layer_input_size});
      AddLinear("per_layer_model_proj", {0, Module::kLayerInputs});
      AddNorm("per_layer_proj_norm", 0, Norm::kLayerInputs);
    }
    for (int layer = 0; layer < model_.num_layers(); ++layer) AddBlock(layer);
    AddNorm("output_norm", 0, Norm::kFinal);
    if (!model_.tied) AddLinear("output", HeadOf(model_));
    return std::move(tensors_);
  }

 private:
  void AddBlock(int layer) {
    const std::string block = absl::StrCat("blk.", layer, ".");
    for (const auto& [norm, name] : kNormNames) AddNorm(absl::StrCat(block, name), layer, norm);
    AddNorm(absl::StrCat(block, architecture_.mlp_norm), layer, Norm::kMlp);
    for (const auto& [module, name] : kModuleNames) {
      const bool is_shared =
          module >= Module::kGate && module <= Module::kDown && !model_.names.shared_gate.empty();
      AddLinear(absl::StrCat(block, name, is_shared ? "_shexp" : ""), {layer, module});
    }
    for (const auto& [parameter, name] : kParameterNames) {
      AddParameter(absl::StrCat(block, name), layer, parameter);
    }
    if (model_.layers[layer].experts == 0) return;
    const ModuleId gate_up{layer, Module::kExpertsGateUp};
    if (architecture_.joins_gate_and_up) {
      AddExperts(block + "ffn_gate_up_exps", gate_up, {0, 1});
    } else {
      AddExperts(block + "ffn_gate_exps", gate_up, {0});
      AddExperts(block + "ffn_up_exps", gate_up, {1});
    }
    AddExperts(block + "ffn_down_exps", {layer, Module::kExpertsDown}, {0});
  }

  GgufTensor& AddMatrix(const std::string& name, std::vector<std::string> sources,
                        LinearShape shape) {
    return tensors_.emplace_back(GgufTensor{.name = name + ".weight",
                                            .sources = std::move(sources),
                                            .rows = shape.out,
                                            .width = shape.in,
                                            .is_weight_matrix = true});
  }

  void AddLinear(const std::string& name, ModuleId id) {
    const LinearShape shape = ShapeOf(model_, id);
    if (shape.out == 0) return;
    GgufTensor& weight = AddMatrix(name, {WeightName(model_, id)}, shape);
    weight.is_weight_matrix = !IsRouter(id.module);
    if (id.module != Module::kHead) Reorder(model_.layers[id.layer], id.module, weight);
    if (const float scale = QueryScale(); id.module == Module::kQuery && !model_.qk_norm) {
      if (scale != 1) weight.transform = [scale](float value) { return scale * value; };
    }
    if (!shape.bias) return;
    tensors_.push_back({.name = name + ".bias",
                        .sources = {BiasName(model_, id)},
                        .rows = shape.out,
                        .row_order = weight.row_order,
                        .transform = weight.transform});
  }

  void Reorder(const LayerConfig& layer, Module module, GgufTensor& weight) const {
    if (architecture_.pairs_neighbours && module <= Module::kKey) {
      while (std::ssize(weight.row_order) < weight.rows) {
        AppendTransposed(2, layer.head_dim / 2, 1, weight.row_order);
      }
    } else if (module == Module::kDeltaQkv || module == Module::kDeltaGate) {
      weight.row_order = ValueHeadOrder(*layer.delta_net, weight.rows, layer.delta_net->value_dim);
    } else if (module == Module::kDeltaBeta || module == Module::kDeltaDecay) {
      weight.row_order = ValueHeadOrder(*layer.delta_net, weight.rows, 1);
    } else if (module == Module::kDeltaOutput) {
      weight.column_order =
          ValueHeadOrder(*layer.delta_net, weight.width, layer.delta_net->value_dim);
    }
  }

  void AddNorm(const std::string& name, int layer, Norm norm) {
    const int64_t width = WidthOf(model_, layer, norm);
    if (width == 0) return;
    const float shift = model_.norm == NormKind::kRmsPlusOne && norm != Norm::kDeltaOut ? 1 : 0;
    const float scale = norm == Norm::kQuery ? QueryScale() : 1;
    tensors_.push_back({.name = name + ".weight",
                        .sources = {WeightName(model_, layer, norm)},
                        .rows = width,
                        .transform = [=](float value) { return scale * (value + shift); }});
  }

  void AddParameter(const std::string& name, int layer, Parameter parameter) {
    const std::optional<TensorSpec> source = ParameterOf(model_, layer, parameter);
    if (!source) return;
    const int64_t rows = source->shape.front();
    GgufTensor& tensor = tensors_.emplace_back(GgufTensor{
        .name = name, .sources = {source->name}, .rows = rows, .width = source->elements() / rows});
    if (parameter > Parameter::kDecayBias) return;
    const DeltaNetConfig& net = *model_.layers[layer].delta_net;
    tensor.row_order = ValueHeadOrder(net, rows, parameter == Parameter::kConv ? net.value_dim : 1);
    if (parameter != Parameter::kDecayLog) return;
    tensor.transform = [](float value) { return -std::exp(value); };
  }

  // `parts` are indices into each expert's weights.
  void AddExperts(const std::string& name, ModuleId stack, std::initializer_list<int> parts) {
    const int experts = model_.layers[stack.layer].experts;
    std::vector<std::string> sources;
    LinearShape shape;
    for (int expert = 0; expert < experts; ++expert) {
      const std::vector<TensorSpec> weights = TensorsOfExpert(model_, stack, expert).weights;
      for (const int part : parts) sources.push_back(weights[part].name);
      shape = {std::ssize(parts) * weights.front().shape[0], weights.front().shape[1]};
    }
    AddMatrix(name, std::move(sources), shape).stacked = experts;
  }

  // No key sets attention's scale, so the queries make up for any other than llama.cpp's.
  float QueryScale() const {
    if (model_.attention_scale == 0 || architecture_.is_unscaled) return 1;
    const LayerConfig& layer = model_.layers.front();
    const bool is_27b = model_.num_layers() == architecture_.layers_of_27b;
    const int64_t size = is_27b ? model_.hidden_size / layer.heads : layer.head_dim;
    const double scale = model_.attention_scale * std::sqrt(size);
    return std::abs(scale - 1) < 1e-6 ? 1 : static_cast<float>(scale);
  }

  const GgufArchitecture& architecture_;
  const ModelConfig& model_;
  std::vector<GgufTensor> tensors_;
};

}  // namespace

std::vector<GgufTensor> ListGgufTensors(const GgufArchitecture& architecture,
                                        const ModelConfig& model) {
  return TensorLister(architecture, model).List();
}

}  // namespace traind
