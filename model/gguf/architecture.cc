#include "model/gguf/architecture.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "model/gguf/metadata.h"
#include "model/gguf/rope_fit.h"

namespace traind {
namespace {

using Divisors = GgufArchitecture::Divisors;
using GgufWindows = GgufArchitecture::Windows;

// llama.cpp's bound on layers, and on a layer's experts.
constexpr int kMostOfEach = 512;

const GgufArchitecture kMinistralArchitecture = {
    .name = "mistral3", .pairs_neighbours = true, .divisors = Divisors::kOptional};

const GgufArchitecture kArchitectures[] = {
    {.name = "llama",
     .model_types = {"llama", "mllama", "mllama_text_model", "mistral", "mistral3", "ministral3",
                     "mixtral"},
     .pairs_neighbours = true,
     .divisors = Divisors::kOptional,
     .has_biases = true},
    {.name = "qwen2", .model_types = {"qwen2"}, .heads_fill_stream = true},
    {.name = "qwen3", .model_types = {"qwen3"}},
    {.name = "qwen3moe", .model_types = {"qwen3_moe"}},
    {.name = "qwen35",
     .model_types = {"qwen3_5", "qwen3_5_text"},
     .mlp_norm = "post_attention_norm"},
    {.name = "qwen35moe",
     .model_types = {"qwen3_5_moe", "qwen3_5_moe_text"},
     .mlp_norm = "post_attention_norm"},
    {.name = "gemma", .model_types = {"gemma"}, .has_gelu = true, .is_always_tied = true},
    {.name = "gemma2",
     .model_types = {"gemma2"},
     .has_gelu = true,
     .is_always_tied = true,
     .needs_caps = true,
     .windows = GgufWindows::kPeriod,
     .usual_window_period = 2,
     .layers_of_27b = 46},
    {.name = "gemma3",
     .model_types = {"gemma3", "gemma3_text"},
     .has_gelu = true,
     .windows = GgufWindows::kPeriod,
     .usual_window_period = 6,
     .layers_of_27b = 62},
    {.name = "gemma4",
     .model_types = {"gemma4", "gemma4_text", "gemma4_unified", "gemma4_unified_text"},
     .has_gelu = true,
     .divisors = Divisors::kAlways,
     .windows = GgufWindows::kList,
     .is_unscaled = true,
     .joins_gate_and_up = true}};

// Each of these gives what the architecture lacks, or nothing.

std::string_view LackInBlocks(const GgufArchitecture& architecture, const ModelConfig& model) {
  // The first Gemma's configs name the exact GELU for the approximate one that it was trained with.
  if (architecture.has_gelu == (model.activation == Activation::kSilu)) return "its activation";
  if ((model.output_bias || model.mlp_bias) && !architecture.has_biases) return "attention_bias";
  if (!model.tied && architecture.is_always_tied) {
    return "a head apart from the embedding, as an adapter on lm_head makes it";
  }
  if (architecture.needs_caps && (model.attention_cap == 0 || model.logit_cap == 0)) {
    return "logits without a soft cap";
  }
  if (architecture.heads_fill_stream && model.layers.front().query_size() != model.hidden_size) {
    return "heads that do not add up to hidden_size";
  }
  return model.num_layers() > kMostOfEach ? "so many layers" : "";
}

std::string_view LackInExperts(const ModelConfig& model) {
  const auto [fewest, most] = std::ranges::minmax(model.layers, {}, &LayerConfig::experts);
  if (fewest.experts != most.experts) return "experts in only some layers";
  if (most.experts > 0 && !model.normalize_routes) return "norm_topk_prob: false";
  return most.experts > kMostOfEach ? "so many experts" : "";
}

std::string_view LackInLayers(const GgufArchitecture& architecture, const ModelConfig& model) {
  const std::vector<LayerConfig>& layers = model.layers;
  if (architecture.windows != GgufWindows::kNone &&
      std::ranges::max(layers, {}, &LayerConfig::window).window == 0) {
    return "layer_types without a sliding window";
  }
  if ((architecture.windows == GgufWindows::kPeriod || model.gated_attention) &&
      PeriodOfFullAttention(model) < 2) {
    return "layer_types that do not repeat";
  }
  const auto owners = std::ranges::count(layers, std::optional<int>(), &LayerConfig::kv_source);
  for (const LayerConfig& layer : layers) {
    if (layer.delta_net && layer.delta_net->key_dim != layer.delta_net->value_dim) {
      return "linear attention whose keys and values differ in size";
    }
    if (layer.kv_source && *layer.kv_source != owners - (layer.window > 0 ? 2 : 1)) {
      return "num_kv_shared_layers unless a sliding and then a full layer come just before those";
    }
  }
  return "";
}

std::string_view LackInRope(const GgufArchitecture& architecture, const ModelConfig& model) {
  constexpr std::string_view kScaling = "its scaling of RoPE";
  if (!model.ropes.front().long_frequencies.empty()) return kScaling;
  if (architecture.divisors == Divisors::kNever && !FitRopeKeys(model.ropes.front())) {
    return kScaling;
  }
  if (model.ropes.size() == 1 || model.query_rope) return "";
  const std::optional<RopeKeys> sliding = FitRopeKeys(model.ropes.back());
  return sliding && static_cast<float>(sliding->factor) == 1 ? "" : "scaled RoPE in sliding layers";
}

}  // namespace

int PeriodOfFullAttention(const ModelConfig& model) {
  const auto is_full = [](const LayerConfig& layer) {
    return layer.window == 0 && !layer.delta_net;
  };
  const int period =
      static_cast<int>(std::ranges::find_if(model.layers, is_full) - model.layers.begin()) + 1;
  for (int layer = 0; layer < model.num_layers(); ++layer) {
    if (is_full(model.layers[layer]) != ((layer + 1) % period == 0)) return 0;
  }
  return period;
}

absl::StatusOr<const GgufArchitecture*> ChooseGgufArchitecture(const ModelConfig& model) {
  const GgufArchitecture* found = std::ranges::find_if(kArchitectures, [&](const auto& each) {
    return std::ranges::count(each.model_types, model.model_type) > 0;
  });
  if (found == std::end(kArchitectures)) {
    return RefuseAsGguf(absl::StrCat("its model_type is ", model.model_type,
                                     ", and only Llama, Mistral, Qwen and Gemma are covered"));
  }
  if (model.query_rope) found = &kMinistralArchitecture;
  for (const std::string_view lack : {LackInBlocks(*found, model), LackInExperts(model),
                                      LackInLayers(*found, model), LackInRope(*found, model)}) {
    if (lack.empty()) continue;
    return RefuseAsGguf(absl::StrCat("llama.cpp's ", found->name, " has no place for ", lack));
  }
  return found;
}

}  // namespace traind
