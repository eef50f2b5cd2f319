#include "model/gguf/model_keys.h"

#include <algorithm>
#include <cmath>

#include "absl/strings/str_cat.h"
#include "model/gguf/rope_fit.h"

namespace traind {
namespace {

class KeyWriter {
 public:
  KeyWriter(const GgufArchitecture& architecture, const ModelConfig& model, GgufMetadata& metadata)
      : architecture_(architecture), model_(model), metadata_(metadata) {}

  void SetSizes() {
    Count("vocab_size", model_.vocab_size);
    Count("context_length", ContextLength());
    Count("block_count", model_.num_layers());
    Count("embedding_length", model_.hidden_size);
    CountByLayer("feed_forward_length", model_.layers.front().intermediate_size > 0
                                            ? &LayerConfig::intermediate_size
                                            : &LayerConfig::expert_size);
    CountByLayer("attention.head_count", &LayerConfig::heads);
    CountByLayer("attention.head_count_kv", &LayerConfig::kv_heads);
    const int64_t head_dim = std::ranges::min(model_.layers, {}, &LayerConfig::window).head_dim;
    Count("attention.key_length", head_dim);
    Count("attention.value_length", head_dim);
    Number("attention.layer_norm_rms_epsilon", model_.norm_epsilon);
    if (model_.attention_cap > 0) Number("attn_logit_softcapping", model_.attention_cap);
    if (model_.logit_cap > 0) Number("final_logit_softcapping", model_.logit_cap);
  }

  void SetRope() {
    const RopeConfig& rope = model_.ropes.front();
    const RopeKeys keys = RopeDivisorsOf(architecture_, model_).empty()
                              ? *FitRopeKeys(rope)
                              : RopeKeys{.base = FitRopeDivisors(rope).base};
    Count("rope.dimension_count", 2 * std::ssize(rope.frequencies));
    Number("rope.freq_base", keys.base);
    if (static_cast<float>(keys.factor) != 1) {
      Set("rope.scaling.type", keys.is_yarn ? "yarn" : "linear");
      Number("rope.scaling.factor", keys.factor);
    }
    if (keys.is_yarn || model_.query_rope) {
      Count("rope.scaling.original_context_length", rope.growth_period);
    }
    // llama.cpp gives YaRN its usual scale by itself.
    const double usual = keys.is_yarn ? 1 + 0.1 * std::log(std::max(1.0, keys.factor)) : 1;
    const auto scale = static_cast<float>(rope.scale / usual);
    if (scale != 1) Number("rope.scaling.attn_factor", scale);
    if (model_.query_rope) {
      Number("attention.temperature_scale", model_.ropes[*model_.query_rope].growth);
    }
  }

  void SetWindows() {
    if (architecture_.windows == GgufArchitecture::Windows::kNone) return;
    const LayerConfig sliding = std::ranges::max(model_.layers, {}, &LayerConfig::window);
    Count("attention.sliding_window", sliding.window);
    if (sliding.rope > 0) Number("rope.freq_base_swa", FitRopeKeys(model_.ropes.back())->base);
    if (architecture_.windows == GgufArchitecture::Windows::kList) return SetLayerList(sliding);
    const int period = PeriodOfFullAttention(model_);
    if (period != architecture_.usual_window_period) Count(kPatternKey, period);
  }

  void SetExperts() {
    const LayerConfig& layer = model_.layers.front();
    if (layer.experts == 0) return;
    Count("expert_count", layer.experts);
    Count("expert_used_count", model_.experts_per_token);
    Count("expert_feed_forward_length", layer.expert_size);
    if (model_.names.shared_gate.empty()) return;
    Count("expert_shared_feed_forward_length", layer.intermediate_size);
  }

  void SetDeltaNet() {
    if (!model_.layers.front().delta_net) return;
    const DeltaNetConfig& net = *model_.layers.front().delta_net;
    Count("full_attention_interval", PeriodOfFullAttention(model_));
    Count("ssm.conv_kernel", net.conv_width);
    Count("ssm.state_size", net.key_dim);
    Count("ssm.group_count", net.key_heads);
    Count("ssm.time_step_rank", net.value_heads);
    Count("ssm.inner_size", net.value_size());
    // RoPE's pairs go by turns to three axes, on all of which text has its position.
    const auto pairs = static_cast<int32_t>(model_.ropes.front().frequencies.size());
    Set("rope.dimension_sections",
        std::vector<int32_t>{(pairs + 2) / 3, (pairs + 1) / 3, pairs / 3, 0});
  }

 private:
  static constexpr char kPatternKey[] = "attention.sliding_window_pattern";

  // An architecture without windows is exact only within the window.
  int64_t ContextLength() const {
    const int64_t window = std::ranges::max(model_.layers, {}, &LayerConfig::window).window;
    const bool is_cut = window > 0 && architecture_.windows == GgufArchitecture::Windows::kNone;
    return is_cut ? std::min(window, model_.max_positions) : model_.max_positions;
  }

  void SetLayerList(const LayerConfig& sliding) {
    std::vector<bool> slides;
    int sharing = 0;
    for (const LayerConfig& layer : model_.layers) {
      slides.push_back(layer.window > 0);
      sharing += layer.kv_source.has_value();
    }
    Set(kPatternKey, std::move(slides));
    Count("attention.shared_kv_layers", sharing);
    Count("attention.key_length_swa", sliding.head_dim);
    Count("attention.value_length_swa", sliding.head_dim);
    Count("rope.dimension_count_swa", sliding.head_dim);
    Count("embedding_length_per_layer_input", model_.layer_input_size);
  }

  void Set(std::string_view key, GgufMetadata::Value value) {
    metadata_.Set(absl::StrCat(architecture_.name, ".", key), std::move(value));
  }
  void Count(std::string_view key, int64_t value) { Set(key, static_cast<uint32_t>(value)); }
  void Number(std::string_view key, double value) { Set(key, static_cast<float>(value)); }

  // A list only where the layers differ.
  void CountByLayer(std::string_view key, int64_t LayerConfig::* field) {
    std::vector<int32_t> values;
    for (const LayerConfig& layer : model_.layers) {
      values.push_back(static_cast<int32_t>(layer.*field));
    }
    if (std::ranges::min(values) == std::ranges::max(values)) return Count(key, values.front());
    Set(key, std::move(values));
  }

  const GgufArchitecture& architecture_;
  const ModelConfig& model_;
  GgufMetadata& metadata_;
};

}  // namespace

void SetModelKeys(const GgufArchitecture& architecture, const ModelConfig& model,
                  GgufMetadata& metadata) {
  metadata.Set("general.architecture", std::string(architecture.name));
  metadata.Set("general.type", "model");
  KeyWriter keys(architecture, model, metadata);
  keys.SetSizes();
  keys.SetRope();
  keys.SetWindows();
  keys.SetExperts();
  keys.SetDeltaNet();
}

std::vector<float> RopeDivisorsOf(const GgufArchitecture& architecture, const ModelConfig& model) {
  const RopeConfig& rope = model.ropes.front();
  if (architecture.divisors != GgufArchitecture::Divisors::kAlways && FitRopeKeys(rope)) return {};
  return FitRopeDivisors(rope).divisors;
}

}  // namespace traind
