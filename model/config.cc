#include "model/config.h"

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>

#include "absl/strings/str_join.h"
#include "common/status_macros.h"
#include "model/families.h"
#include "model/family_keys.h"
#include "model/json.h"
#include "model/model_files.h"
#include "model/quantization/quantization_config.h"
#include "model/rope.h"

namespace traind {
namespace {

constexpr char kTextConfig[] = "text_config";

const Multimodal* FindMultimodal(JsonFields& fields, std::string_view model_type) {
  std::vector<const Multimodal*> found;
  for (const Multimodal& type : MultimodalTypes()) {
    if (type.model_type == model_type) found.push_back(&type);
  }
  const Json* text = fields.Find(kTextConfig);
  const Json* text_type = text ? FindField(*text, "model_type") : nullptr;
  if (found.size() > 1 && text == nullptr) fields.Refuse(kTextConfig, "but this type needs one");
  if (found.size() < 2 || text_type == nullptr) return found.empty() ? nullptr : found.front();
  std::vector<std::string_view> supported;
  for (const Multimodal* type : found) {
    if (*text_type == type->text.model_type) return type;
    supported.push_back(type->text.model_type);
  }
  fields.Refuse(kTextConfig, absl::StrCat("but its model_type is ", Describe(*text_type),
                                          ", and must be ", absl::StrJoin(supported, " or ")));
  return found.front();
}

const Family* FindFamily(JsonFields& fields, std::string_view model_type) {
  // Many models that were tuned from Falcon still have its first config.
  if (model_type.starts_with("RefinedWeb")) {
    fields.Refuse("model_type",
                  "which is Falcon from before transformers had it; its weights are the same, so "
                  "put the current config.json of Falcon-7B or Falcon-40B beside them");
    return nullptr;
  }
  std::vector<std::string_view> supported;
  for (const Family* family : Families()) {
    if (family->model_type == model_type) return family;
    supported.push_back(family->model_type);
  }
  for (const Multimodal& type : MultimodalTypes()) supported.push_back(type.model_type);
  std::ranges::sort(supported);
  supported.erase(std::ranges::unique(supported).begin(), supported.end());
  fields.Refuse("model_type", "but the supported types are " + absl::StrJoin(supported, ", "));
  return nullptr;
}

void RefuseRemoteCode(JsonFields& fields, const Family& family) {
  const Json* map = fields.Find("auto_map");
  const Json* code = map ? FindField(*map, "AutoModelForCausalLM") : nullptr;
  if (code == nullptr) return;
  if (code->is_string() && !family.adopted_class.empty() &&
      code->get<std::string>().ends_with(absl::StrCat(".", family.adopted_class))) {
    return;
  }
  fields.Refuse("auto_map", "so the model is defined by remote code, which is never run");
}

bool IsOn(const Json* value) {
  return value != nullptr && !value->empty() && *value != false && *value != 0;
}

// transformers honours these whatever the family.
void RefuseGeneralOptions(JsonFields& fields, bool reads_layer_keys = false) {
  // A null is false to it.
  if (fields.IsNull("is_causal") || !fields.Flag("is_causal", true)) {
    fields.Refuse("is_causal", "so tokens see those after them; only causal models are supported");
  }
  for (const std::string_view key : {"per_layer_config", "attention_chunk_size", "pruned_heads"}) {
    if (reads_layer_keys && key == "per_layer_config") continue;
    if (IsOn(fields.Find(key))) fields.Refuse(key, "which is not supported");
  }
  const std::string weights = fields.Text("transformers_weights", kWeightsFile);
  if (weights != kWeightsFile && weights != kWeightsIndexFile) {
    fields.Refuse("transformers_weights",
                  "but weights are read only under their usual names; save the model again");
  }
}

void RefuseOtherArithmetic(JsonFields& fields, const Family& family) {
  RefuseGeneralOptions(fields, family.read_layer_keys != nullptr);
  for (const auto& [key, list] : family.fixed) {
    const Json* value = fields.Find(key);
    const Json allowed = Json::parse(list);
    if (value != nullptr && std::find(allowed.begin(), allowed.end(), *value) == allowed.end()) {
      fields.Refuse(key, absl::StrCat("but only ", Describe(allowed.front()), " is supported"));
    }
  }
  for (const std::string_view key : family.unsupported) {
    if (IsOn(fields.Find(key))) fields.Refuse(key, "which is not supported");
  }
  for (const std::string_view key : family.training_extras) {
    const Json* value = fields.Find(key);
    if (!IsOn(value)) continue;
    fields.Refuse(key, absl::StrCat("which is not supported; set it to ",
                                    value->is_boolean() ? "false" : "0", " in a copy"));
  }
}

Activation ReadActivation(JsonFields& fields, const Family& family) {
  const std::string name = fields.Text(family.keys.activation, family.activation);
  if (name == "gelu") return Activation::kGelu;
  if (name == "gelu_pytorch_tanh" || name == "gelu_new") return Activation::kGeluTanh;
  if (name != "silu" && name != "swish") {
    fields.Refuse(family.keys.activation, "but must be silu, gelu, gelu_pytorch_tanh or gelu_new");
  }
  return Activation::kSilu;
}

void ReadSizes(JsonFields& fields, const Family& family, ModelConfig& config) {
  config.vocab_size = fields.Integer("vocab_size", family.vocab_size, 1, kMaxWidth);
  config.hidden_size = fields.Integer("hidden_size", family.hidden_size, 1, kMaxWidth);
  config.max_positions =
      fields.Integer("max_position_embeddings", family.max_positions, 1, kMaxPositions);
}

// What every layer is, until other keys set some apart.
LayerConfig ReadUsualLayer(JsonFields& fields, const Family& family, int64_t hidden_size) {
  const std::string_view kv_key = family.keys.kv_heads;
  LayerConfig layer;
  layer.intermediate_size = fields.Integer(
      family.keys.intermediate_size,
      family.intermediate_size > 0 ? family.intermediate_size : 4 * hidden_size, 1, kMaxWidth);
  layer.heads = fields.Integer("num_attention_heads", family.heads, 1, kMaxHeads);
  const bool ungrouped = family.kv_heads == 0 || fields.IsNull(kv_key);
  layer.kv_heads = ungrouped ? layer.heads : family.kv_heads;
  const int64_t usual = family.head_dim > 0 ? family.head_dim : hidden_size / layer.heads;
  ReadHeads(fields, "head_dim", usual, kv_key, layer);
  return layer;
}

bool ReadBias(JsonFields& fields, Bias rule, std::string_view key) {
  if (rule == Bias::kNever || rule == Bias::kAlways) return rule == Bias::kAlways;
  return fields.Flag(key, rule == Bias::kUnlessConfigured);
}

void ReadExperts(JsonFields& fields, const Family& family, ModelConfig& config) {
  const Keys& keys = family.keys;
  if (!fields.Flag(keys.experts_switch, family.experts > 0)) return;
  // A family whose experts are optional has no defaults for them.
  const auto read = [&](std::string_view key, int64_t fallback, int64_t most) {
    const int64_t value = fields.Integer(key, fallback, 1, most);
    if (value == 0) fields.Refuse(key, "but the experts need it");
    return value;
  };
  const char* key = fields.Find("num_local_experts") ? "num_local_experts" : "num_experts";
  const int experts = read(key, family.experts, kMaxExperts);
  const int64_t width = read(keys.expert_size, family.expert_size, kMaxWidth);
  const bool keeps_mlp = !family.names.shared_gate.empty() || !family.names.shared_out_norm.empty();
  for (LayerConfig& layer : config.layers) {
    layer.experts = experts;
    layer.expert_size = width;
    if (!keeps_mlp) layer.intermediate_size = 0;
  }
  config.experts_per_token = read(keys.experts_per_token, family.experts_per_token, kMaxExperts);
  config.normalize_routes = true;
  if (config.experts_per_token > experts) {
    fields.Refuse(keys.experts_per_token, absl::StrCat("but there are ", experts, " experts"));
  }
  if (experts * config.num_layers() > kMaxExperts || experts * width > kMaxWidth) {
    fields.Refuse(key, absl::StrCat("but at most ", kMaxExperts,
                                    " experts in all are supported, "
                                    "and a layer's may be ",
                                    kMaxWidth, " wide together"));
  }
}

bool HasWindowByRule(JsonFields& fields, const Family& family, const ModelConfig& config,
                     int layer) {
  switch (family.windows) {
    case Windows::kUpperLayers:
      return layer >= fields.Integer("max_window_layers", family.max_window_layers, 0, kMaxLayers);
    case Windows::kPeriodic: {
      const std::string_view key = family.keys.window_period;
      const int64_t period = key.empty() ? family.window_period
                                         : fields.Integer(key, family.window_period, 1, kMaxLayers);
      return (layer + 1) % period != 0;
    }
    case Windows::kLayersWithoutRope:
      return config.layers[layer].rope == kNoRope;
    case Windows::kNever:
    case Windows::kEveryLayer:
      break;
  }
  return family.windows == Windows::kEveryLayer;
}

void ReadWindows(JsonFields& fields, const Family& family, ModelConfig& config) {
  const std::string_view on = family.keys.window_switch;
  if (family.windows == Windows::kNever || fields.IsNull("sliding_window") ||
      (!on.empty() && !fields.Flag(on, false))) {
    return;
  }
  const int64_t window = fields.Integer("sliding_window", family.sliding_window, 1, kMaxPositions);
  const std::vector<std::string> types = fields.Texts("layer_types");
  for (int layer = 0; layer < config.num_layers(); ++layer) {
    const bool slides = layer < std::ssize(types) ? types[layer] == "sliding_attention"
                                                  : HasWindowByRule(fields, family, config, layer);
    if (slides) config.layers[layer].window = window;
  }
}

void CheckLayerTypes(JsonFields& fields, const Family& family, int layers) {
  if (!fields.Find("layer_types")) return;
  const std::vector<std::string> types = fields.Texts("layer_types");
  if (std::ssize(types) != layers) fields.Refuse("layer_types", "but must name every layer once");
  for (const std::string& type : types) {
    if (type == "full_attention" || type == family.other_layer_type) continue;
    fields.Refuse("layer_types", absl::StrCat("and ", Quote(type), " is not supported"));
    return;
  }
}

DType ReadStoredDType(JsonFields& fields, DType fallback) {
  const char* key = fields.Find("dtype") ? "dtype" : "torch_dtype";
  if (!fields.Find(key)) return fallback;
  const std::string name = fields.Text(key, "float32");
  if (name == "bfloat16") return DType::kBf16;
  if (name == "float16") return DType::kF16;
  if (name != "float32") fields.Refuse(key, "but must be float32, bfloat16 or float16");
  return DType::kF32;
}

void ReadBlock(JsonFields& fields, const Family& family, ModelConfig& config) {
  config.names = family.names;
  config.norm = family.norm;
  config.norm_epsilon = fields.Positive(family.keys.norm_epsilon, family.norm_epsilon);
  config.activation = ReadActivation(fields, family);
  config.qkv_bias = ReadBias(fields, family.qkv_bias, family.keys.attention_bias);
  config.output_bias = ReadBias(fields, family.output_bias, family.keys.attention_bias);
  config.mlp_bias = ReadBias(fields, family.mlp_bias, family.keys.mlp_bias);
  config.qk_norm = family.qk_norm;
  config.gated_attention = family.gated_attention;
  config.needs_template = family.needs_template;
}

absl::StatusOr<ModelConfig> ReadDecoder(const Json& json, const Family& family) {
  JsonFields fields(json);
  ModelConfig config{.model_type = std::string(family.model_type)};
  RefuseOtherArithmetic(fields, family);
  ReadSizes(fields, family, config);
  const LayerConfig usual = ReadUsualLayer(fields, family, config.hidden_size);
  config.layers.assign(fields.Integer("num_hidden_layers", family.layers, 1, kMaxLayers), usual);
  ReadBlock(fields, family, config);
  ReadExperts(fields, family, config);
  CheckLayerTypes(fields, family, config.num_layers());
  if (family.scales_embedding) config.embedding_scale = std::sqrt(config.hidden_size);
  config.tied = fields.Flag("tie_word_embeddings", family.tied);
  config.stored_dtype = ReadStoredDType(fields, family.stored_dtype);
  if (family.read_own_keys) family.read_own_keys(fields, config);
  ReadWindows(fields, family, config);
  if (family.read_layer_keys) family.read_layer_keys(fields, config);
  RETURN_IF_ERROR(fields.status());
  RETURN_IF_ERROR(ReadRope(json, family.rope, config));
  return config;
}

absl::StatusOr<ModelConfig> ReadTextModel(JsonFields& fields, const Multimodal& type) {
  const Json text = fields.Find(kTextConfig) ? *fields.Find(kTextConfig) : Json::object();
  if (!text.is_object()) fields.Refuse(kTextConfig, "but must be an object");
  RefuseGeneralOptions(fields);
  absl::StatusOr<ModelConfig> config = ReadDecoder(text, type.text);
  RETURN_IF_ERROR(At(kTextConfig, config.status()));
  config->model_type = type.model_type;
  config->names.text_model = "language_model";
  config->names.other_models = type.other_models;
  config->names.stored_as_loaded = type.stored_as_loaded;
  config->stored_dtype = ReadStoredDType(fields, config->stored_dtype);
  // The head belongs to the whole model, and so does the key that ties it. Mistral's configs lack
  // that key, and their text model's says whether they store a head.
  config->tied =
      type.may_be_tied && fields.Flag("tie_word_embeddings", type.text.tied || config->tied);
  RETURN_IF_ERROR(fields.status());
  return config;
}

absl::StatusOr<ModelConfig> Parse(std::string_view config_json) {
  ASSIGN_OR_RETURN(const Json json, ParseJsonObject(config_json));
  JsonFields fields(json);
  ModelConfig packing;
  ReadStoredQuantization(fields, packing);
  const std::string model_type = fields.Text("model_type", "");
  const Multimodal* multimodal = FindMultimodal(fields, model_type);
  const Family* family = multimodal ? &multimodal->text : FindFamily(fields, model_type);
  if (family != nullptr) RefuseRemoteCode(fields, *family);
  RETURN_IF_ERROR(fields.status());
  ASSIGN_OR_RETURN(ModelConfig config,
                   multimodal ? ReadTextModel(fields, *multimodal) : ReadDecoder(json, *family));
  config.stored_quantization = packing.stored_quantization;
  config.quantization_config = std::move(packing.quantization_config);
  return config;
}

}  // namespace

absl::StatusOr<ModelConfig> ParseModelConfig(std::string_view config_json) {
  absl::StatusOr<ModelConfig> config = Parse(config_json);
  RETURN_IF_ERROR(At(kConfigFile, config.status()));
  return config;
}

}  // namespace traind
