#include "worker/model/config.h"

#include <nlohmann/json.hpp>

#include "common/status_macros.h"
#include "worker/model/families.h"
#include "worker/model/json.h"
#include "worker/model/model_files.h"
#include "worker/model/rope.h"

namespace traind {
namespace {

// Far above any real model's, and low enough that no count of bytes overflows.
constexpr int64_t kMaxWidth = 1 << 21;
constexpr int64_t kMaxLayers = 1024;
constexpr int64_t kMaxHeads = 1024;
constexpr int64_t kMaxHeadDim = 1024;
constexpr int64_t kMaxPositions = (int64_t{1} << 31) - 1;

const Family* FindFamily(JsonFields& fields) {
  const std::string model_type = fields.Text("model_type", "");
  std::string supported;
  for (const Family& family : kFamilies) {
    if (family.model_type == model_type) return &family;
    absl::StrAppend(&supported, supported.empty() ? "" : ", ", family.model_type);
  }
  fields.Refuse("model_type", absl::StrCat("but the supported types are ", supported));
  return nullptr;
}

void RefuseForeignFormats(JsonFields& fields) {
  if (const Json* quantization = fields.Find("quantization_config")) {
    const Json* method = FindField(*quantization, "quant_method");
    fields.Refuse("quantization_config", absl::StrCat("so the weights are quantised",
                                                      method ? " by " + Describe(*method) : "",
                                                      "; use the model's original 16-bit weights"));
  }
  if (const Json* code = fields.Find("auto_map");
      code && FindField(*code, "AutoModelForCausalLM")) {
    fields.Refuse("auto_map", "so the model is defined by remote code, which is never run");
  }
}

void RefuseOtherArithmetic(JsonFields& fields) {
  const std::string activation = fields.Text("hidden_act", "silu");
  if (activation != "silu" && activation != "swish") {
    fields.Refuse("hidden_act", "but only silu is supported");
  }
  if (fields.Number("attention_dropout", 0) != 0) {
    fields.Refuse("attention_dropout", "which is not supported; set it to 0 in a copy");
  }
}

void ReadSizes(JsonFields& fields, const Family& family, ModelConfig& config) {
  config.vocab_size = fields.Integer("vocab_size", family.vocab_size, 1, kMaxWidth);
  config.hidden_size = fields.Integer("hidden_size", family.hidden_size, 1, kMaxWidth);
  config.intermediate_size =
      fields.Integer("intermediate_size", family.intermediate_size, 1, kMaxWidth);
  config.layers = fields.Integer("num_hidden_layers", family.layers, 1, kMaxLayers);
  config.max_positions =
      fields.Integer("max_position_embeddings", family.max_positions, 1, kMaxPositions);
}

void ReadHeads(JsonFields& fields, const Family& family, ModelConfig& config) {
  constexpr char kKvHeads[] = "num_key_value_heads";
  config.heads = fields.Integer("num_attention_heads", family.heads, 1, kMaxHeads);
  const bool ungrouped = family.kv_heads == 0 || fields.IsNull(kKvHeads);
  config.kv_heads =
      fields.Integer(kKvHeads, ungrouped ? config.heads : family.kv_heads, 1, kMaxHeads);
  if (config.heads % config.kv_heads != 0) {
    fields.Refuse(kKvHeads, absl::StrCat("and ", config.kv_heads, " does not divide the ",
                                         config.heads, " attention heads"));
  }
  const int64_t usual = family.head_dim > 0 ? family.head_dim : config.hidden_size / config.heads;
  config.head_dim = fields.Integer("head_dim", usual, 2, kMaxHeadDim);
  if (config.head_dim % 2 != 0 || config.head_dim < 2 || config.head_dim > kMaxHeadDim) {
    fields.Refuse("head_dim", absl::StrCat("and a head of ", config.head_dim,
                                           " is not an even size from 2 to ", kMaxHeadDim));
  }
}

bool ReadBias(JsonFields& fields, Bias rule, std::string_view key) {
  return rule == Bias::kIfConfigured ? fields.Flag(key, false) : rule == Bias::kAlways;
}

std::vector<int64_t> ReadWindows(JsonFields& fields, const Family& family, int layers) {
  std::vector<int64_t> windows(layers, 0);
  const bool switched = family.windows == Windows::kIfSwitchedOn;
  if (family.windows == Windows::kNever || fields.IsNull("sliding_window") ||
      (switched && !fields.Flag("use_sliding_window", false))) {
    return windows;
  }
  const int64_t window = fields.Integer("sliding_window", family.sliding_window, 1, kMaxPositions);
  const int64_t first =
      switched ? fields.Integer("max_window_layers", family.max_window_layers, 0, kMaxLayers) : 0;
  const std::vector<std::string> types = fields.Texts("layer_types");
  for (int layer = 0; layer < layers; ++layer) {
    const bool slides =
        layer < std::ssize(types) ? types[layer] == "sliding_attention" : layer >= first;
    if (slides) windows[layer] = window;
  }
  return windows;
}

void CheckLayerTypes(JsonFields& fields, int layers) {
  if (!fields.Find("layer_types")) return;
  const std::vector<std::string> types = fields.Texts("layer_types");
  if (std::ssize(types) != layers) fields.Refuse("layer_types", "but must name every layer once");
  for (const std::string& type : types) {
    if (type == "full_attention" || type == "sliding_attention") continue;
    fields.Refuse("layer_types", absl::StrCat("and ", Quote(type), " is not supported"));
    return;
  }
}

DType ReadStoredDType(JsonFields& fields) {
  const char* key = fields.Find("dtype") ? "dtype" : "torch_dtype";
  const std::string name = fields.Text(key, "float32");
  if (name == "bfloat16") return DType::kBf16;
  if (name == "float16") return DType::kF16;
  if (name != "float32") fields.Refuse(key, "but must be float32, bfloat16 or float16");
  return DType::kF32;
}

absl::StatusOr<ModelConfig> Parse(std::string_view config_json) {
  ASSIGN_OR_RETURN(const Json json, ParseJsonObject(config_json));
  JsonFields fields(json);
  RefuseForeignFormats(fields);
  const Family* family = FindFamily(fields);
  RETURN_IF_ERROR(fields.status());

  ModelConfig config{.model_type = std::string(family->model_type)};
  RefuseOtherArithmetic(fields);
  ReadSizes(fields, *family, config);
  ReadHeads(fields, *family, config);
  CheckLayerTypes(fields, config.layers);
  config.windows = ReadWindows(fields, *family, config.layers);
  config.norm_epsilon = fields.Positive("rms_norm_eps", family->norm_epsilon);
  config.qkv_bias = ReadBias(fields, family->qkv_bias, "attention_bias");
  config.output_bias = ReadBias(fields, family->output_bias, "attention_bias");
  config.mlp_bias = ReadBias(fields, family->mlp_bias, "mlp_bias");
  config.qk_norm = family->qk_norm;
  config.tied = fields.Flag("tie_word_embeddings", family->tied);
  config.stored_dtype = ReadStoredDType(fields);
  RETURN_IF_ERROR(fields.status());
  ASSIGN_OR_RETURN(config.rope.frequencies, ReadRopeFrequencies(json, config, family->rope_theta));
  return config;
}

}  // namespace

absl::StatusOr<ModelConfig> ParseModelConfig(std::string_view config_json) {
  absl::StatusOr<ModelConfig> config = Parse(config_json);
  RETURN_IF_ERROR(At(kConfigFile, config.status()));
  return config;
}

}  // namespace traind
