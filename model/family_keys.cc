#include "model/family_keys.h"

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>
#include <set>
#include <tuple>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "model/families.h"

namespace traind {
namespace {

// Within bounds that keep it, and its reciprocal, an ordinary float.
float ReadScale(JsonFields& fields, std::string_view key, double fallback) {
  const double value = fields.Number(key, fallback);
  if (value >= 1e-6 && value <= 1e9) return static_cast<float>(value);
  fields.Refuse(key, "but must be from 1e-6 to 1e9");
  return static_cast<float>(fallback);
}

float ReadCap(JsonFields& fields, std::string_view key, double fallback) {
  return fields.IsNull(key) ? 0 : ReadScale(fields, key, fallback);
}

std::vector<int> ReadSmallNumbers(JsonFields& fields, std::string_view key,
                                  std::vector<int> fallback, int most) {
  const Json* list = fields.Find(key);
  if (list == nullptr) return fallback;
  const auto fits = [&](const Json& item) {
    return item.is_number_unsigned() && item.get<uint64_t>() <= static_cast<uint64_t>(most);
  };
  if (list->is_array() && std::all_of(list->begin(), list->end(), fits)) {
    return list->get<std::vector<int>>();
  }
  fields.Refuse(key, absl::StrCat("but must be a list of whole numbers from 0 to ", most));
  return fallback;
}

void ReadFalconKeyHeads(JsonFields& fields, bool grouped, ModelConfig& config) {
  const int64_t heads = config.layers.front().heads, width = config.layers.front().query_size();
  const bool single = !grouped && fields.Flag("multi_query", true);
  const int64_t kv_heads = single ? 1 : fields.Integer("num_kv_heads", heads, 1, kMaxHeads);
  if (!grouped && !single && kv_heads != heads) {
    fields.Refuse("num_kv_heads", "but must be the number of heads in this layout");
  }
  if (heads % kv_heads != 0) {
    fields.Refuse("num_kv_heads", absl::StrCat("and does not divide the ", heads, " heads"));
  }
  if (width != config.hidden_size) {
    fields.Refuse("hidden_size", absl::StrCat("but the heads add up to ", width));
  }
  for (LayerConfig& layer : config.layers) layer.kv_heads = kv_heads;
  config.interleaved_qkv = kv_heads > 1;
}

// transformers saves the global heads in this form, by the layer's number.
void ReadPerLayerConfig(JsonFields& fields, const Json& layers, ModelConfig& config) {
  constexpr char kKey[] = "per_layer_config";
  if (!layers.is_object()) return fields.Refuse(kKey, "but must be an object");
  for (const auto& [number, keys] : layers.items()) {
    int index = 0;
    if (!absl::SimpleAtoi(number, &index) || index < 0 || index >= config.num_layers() ||
        !keys.is_object()) {
      return fields.Refuse(kKey, "but must have an object for each layer's number");
    }
    for (const auto& item : keys.items()) {
      if (item.key() == "head_dim" || item.key() == "num_key_value_heads") continue;
      fields.Refuse(kKey,
                    absl::StrCat("and a layer's own ", Quote(item.key()), " is not supported"));
    }
    JsonFields own(keys);
    LayerConfig& layer = config.layers[index];
    ReadHeads(own, "head_dim", layer.head_dim, "num_key_value_heads", layer);
    if (!own.status().ok()) fields.Refuse(kKey, absl::StrCat("where ", own.status().message()));
  }
  std::set<std::tuple<bool, int64_t, int64_t>> kinds;
  std::set<bool> types;
  for (const LayerConfig& layer : config.layers) {
    kinds.emplace(layer.window > 0, layer.head_dim, layer.kv_heads);
    types.insert(layer.window > 0);
  }
  if (kinds.size() > types.size()) fields.Refuse(kKey, "but layers of one type must be alike");
}

// The last layers use the keys and values of the last earlier layer of their type.
void ReadSharedKeys(JsonFields& fields, ModelConfig& config) {
  constexpr char kKey[] = "num_kv_shared_layers";
  const int layers = config.num_layers();
  const int first = layers - static_cast<int>(fields.Integer(kKey, 0, 0, layers));
  std::optional<int> sources[2];
  for (int index = 0; LayerConfig& layer : config.layers) {
    std::optional<int>& source = sources[layer.window > 0];
    if (index++ < first) {
      source = index - 1;
      continue;
    }
    if (!source) return fields.Refuse(kKey, "which leaves a type of layer with no keys at all");
    layer.kv_source = source;
    if (fields.Flag("use_double_wide_mlp", false)) layer.intermediate_size *= 2;
  }
}

}  // namespace

void ReadHeads(JsonFields& fields, std::string_view dim_key, int64_t usual_dim,
               std::string_view kv_key, LayerConfig& layer) {
  layer.kv_heads = fields.Integer(kv_key, layer.kv_heads, 1, kMaxHeads);
  if (layer.heads % layer.kv_heads != 0) {
    fields.Refuse(kv_key, absl::StrCat("and ", layer.kv_heads, " does not divide the ", layer.heads,
                                       " attention heads"));
  }
  layer.head_dim = fields.Integer(dim_key, usual_dim, 2, kMaxHeadDim);
  if (layer.head_dim % 2 != 0 || layer.head_dim < 2 || layer.head_dim > kMaxHeadDim) {
    fields.Refuse(dim_key, absl::StrCat("and a head of ", layer.head_dim,
                                        " is not an even size from 2 to ", kMaxHeadDim));
  }
}

void ReadQueryScale(JsonFields& fields, ModelConfig& config) {
  config.attention_scale = 1 / std::sqrt(ReadScale(fields, "query_pre_attn_scalar", 256));
}

void ReadQueryScaleAndCaps(JsonFields& fields, ModelConfig& config) {
  ReadQueryScale(fields, config);
  config.attention_cap = ReadCap(fields, "attn_logit_softcapping", 50);
  config.logit_cap = ReadCap(fields, "final_logit_softcapping", 30);
}

// Falcon-7B has one key head and one norm a block. The "new" layout of Falcon-40B has groups of
// heads, and a norm for each branch.
void ReadFalconLayout(JsonFields& fields, ModelConfig& config) {
  constexpr char kNorms[] = "num_ln_in_parallel_attn";
  const bool is_new = fields.Flag("new_decoder_architecture", false);
  ReadFalconKeyHeads(fields, is_new, config);
  config.parallel = fields.Flag("parallel_attn", true);
  if (!config.parallel) {
    if (is_new) fields.Refuse("parallel_attn", "but must be true with new_decoder_architecture");
    return;
  }
  config.names.mlp_norm = "";
  if (fields.Integer(kNorms, is_new ? 2 : 1, 1, 2) == 1) return;
  if (!is_new) fields.Refuse(kNorms, "which needs new_decoder_architecture");
  config.names.attention_norm = "ln_attn";
  config.names.mlp_norm = "ln_mlp";
}

// With no image, transformers passes over the cross-attention layers.
void ReadImageLayers(JsonFields& fields, ModelConfig& config) {
  constexpr char kKey[] = "cross_attention_layers";
  const auto listed = ReadSmallNumbers(fields, kKey, {3, 8, 13, 18, 23, 28, 33, 38}, kMaxLayers);
  for (const int layer : std::set(listed.begin(), listed.end())) {
    if (layer < config.num_layers()) config.image_layers.push_back(layer);
  }
  config.layers.resize(config.layers.size() - config.image_layers.size());
  if (config.layers.empty()) fields.Refuse(kKey, "which leaves no layer for text");
  config.image_tokens = 8;
  // The embedding is longer than the head, so they are never tied.
  config.tied = false;
}

// In spite of its name, no_rope_layers has a 1 for each layer that has RoPE.
void ReadLayersWithoutRope(JsonFields& fields, ModelConfig& config) {
  const int64_t interval = fields.Integer("no_rope_layer_interval", 4, 1, kMaxPositions);
  std::vector<int> rotates;
  for (int layer = 1; layer <= config.num_layers(); ++layer)
    rotates.push_back(layer % interval != 0);
  rotates = ReadSmallNumbers(fields, "no_rope_layers", rotates, 1);
  if (std::ssize(rotates) < config.num_layers()) {
    return fields.Refuse("no_rope_layers", "but must have an entry for every layer");
  }
  for (int layer = 0; layer < config.num_layers(); ++layer) {
    if (rotates[layer] == 0) config.layers[layer].rope = kNoRope;
  }
}

void ReadQwenMixture(JsonFields& fields, ModelConfig& config) {
  config.normalize_routes = fields.Flag("norm_topk_prob", false);
  const int64_t step = fields.Integer("decoder_sparse_step", 1, 1, kMaxPositions);
  const std::vector<int> plain = ReadSmallNumbers(fields, "mlp_only_layers", {}, kMaxLayers);
  for (int layer = 0; layer < config.num_layers(); ++layer) {
    if ((layer + 1) % step == 0 && std::ranges::count(plain, layer) == 0) continue;
    config.layers[layer].expert_size = config.layers[layer].experts = 0;
    config.layers[layer].intermediate_size =
        fields.Integer("intermediate_size", 6144, 1, kMaxWidth);
  }
}

void ReadDeltaNet(JsonFields& fields, ModelConfig& config) {
  constexpr int64_t kLongestConv = 8;
  const DeltaNetConfig net{fields.Integer("linear_num_key_heads", 16, 1, kMaxHeads),
                           fields.Integer("linear_num_value_heads", 32, 1, kMaxHeads),
                           fields.Integer("linear_key_head_dim", 128, 1, kMaxHeadDim),
                           fields.Integer("linear_value_head_dim", 128, 1, kMaxHeadDim),
                           fields.Integer("linear_conv_kernel_dim", 4, 1, kLongestConv)};
  if (net.value_heads % net.key_heads != 0) {
    fields.Refuse("linear_num_key_heads",
                  absl::StrCat("and does not divide the ", net.value_heads, " value heads"));
  }
  const int64_t interval = fields.Integer("full_attention_interval", 4, 1, kMaxLayers);
  const std::vector<std::string> types = fields.Texts("layer_types");
  for (int layer = 0; layer < config.num_layers(); ++layer) {
    if (layer < std::ssize(types) ? types[layer] == "full_attention"
                                  : (layer + 1) % interval == 0) {
      continue;
    }
    config.layers[layer].delta_net = net;
    config.layers[layer].rope = kNoRope;
  }
}

void ReadLayerInputs(JsonFields& fields, ModelConfig& config) {
  constexpr char kVocab[] = "vocab_size_per_layer_input";
  config.layer_input_size =
      fields.Integer("hidden_size_per_layer_input", 256, 0, kMaxWidth / config.num_layers());
  if (config.layer_input_size == 0) return;
  config.layer_input_vocab_size = fields.Integer(kVocab, 262'144, 1, kMaxWidth);
  if (config.layer_input_vocab_size < config.vocab_size) {
    fields.Refuse(kVocab, absl::StrCat("but must cover all ", config.vocab_size, " tokens"));
  }
}

void ReadGemma4Layers(JsonFields& fields, ModelConfig& config) {
  config.value_norm = true;
  config.attention_scale = 1;
  if (fields.Find("final_logit_softcapping")) {
    config.logit_cap = ReadScale(fields, "final_logit_softcapping", 30);
  }
  // transformers does so whatever layer_types says.
  config.layers.back().window = 0;
  const bool keys_are_values = fields.Flag("attention_k_eq_v", false);
  const Json* per_layer = fields.Find("per_layer_config");
  for (LayerConfig& layer : config.layers) {
    if (layer.window > 0) continue;
    layer.keys_are_values = keys_are_values;
    if (per_layer != nullptr || fields.IsNull("per_layer_config")) continue;
    ReadHeads(fields, "global_head_dim", 512, keys_are_values ? "num_global_key_value_heads" : "",
              layer);
  }
  if (per_layer != nullptr) ReadPerLayerConfig(fields, *per_layer, config);
  ReadSharedKeys(fields, config);
}

}  // namespace traind
