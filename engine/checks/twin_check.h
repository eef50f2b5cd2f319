#ifndef TRAIND_ENGINE_CHECKS_TWIN_CHECK_H_
#define TRAIND_ENGINE_CHECKS_TWIN_CHECK_H_

#include <string>
#include <string_view>
#include <tuple>
#include <vector>

#include "engine/device/device.h"

namespace traind::engine {

// What a model asks of its ops beyond Llama's arithmetic. The defaults leave no op out.
struct TwinForms {
  bool rms_norm = true;
  bool layer_norm = true;
  float norm_weight_offset = 0;
  // Some RMS norm has no weight.
  bool weightless_norm = false;
  Activation activation = Activation::kSilu;
  bool gated = true;
  // A sigmoid gates attention's output.
  bool gates_attention = false;
  // The width of a layer's own embedding, which gates like an MLP's `up`; 0 for none.
  int64_t layer_input = 0;
  // Some activations are multiplied by a number.
  bool scales = true;
  bool attends = true;
  bool sinks = true;
  // How many of a head's elements RoPE turns; 0 for all.
  int64_t rotated = 0;
  // The check picks scales and caps that its own inputs feel.
  bool scales_scores = false;
  bool caps_scores = false;
  bool caps_logits = false;
  // 0 for none.
  int64_t experts = 5;
  int64_t experts_per_token = 2;
  bool expert_scales = false;
  // A number for each row, from a product with one column, weighs a shared expert or a bias.
  bool row_factors = false;
  // The base is held packed.
  bool packed = true;
  // There is a backward pass and an optimizer.
  bool trains = true;
  bool dora = true;

  bool operator==(const TwinForms&) const = default;
};

// Attention's spans: their lengths, and their parents as in AttentionArgs.
struct TwinSpans {
  std::vector<int32_t> lengths, parents;

  bool operator==(const TwinSpans&) const = default;
};

inline bool operator==(const DeltaNetConfig& one, const DeltaNetConfig& other) {
  const auto sizes = [](const DeltaNetConfig& net) {
    return std::tie(net.key_heads, net.value_heads, net.key_dim, net.value_dim, net.conv_width);
  };
  return sizes(one) == sizes(other);
}

// The sizes at which ops are compared. A job takes them from its model, within bounds.
struct TwinShapes {
  DType weight_dtype = DType::kF32;
  DType activation_dtype = DType::kF32;
  // The lengths of the packed sequences.
  std::vector<int32_t> lengths = {1, 33, 70};
  int64_t hidden = 64;
  int64_t intermediate = 96;
  int64_t heads = 4;
  int64_t kv_heads = 2;
  int64_t head_dim = 16;
  int64_t window = 0;
  int64_t vocab_slice = 130;
  int64_t r = 8;
  // With bf16 weights, products and attention round fp32 activations to bf16 first.
  bool bf16_products = false;
  TwinForms forms;
  // For attention and DeltaNet, beside the sequences.
  TwinSpans forest = {{7, 5, 1, 3, 2}, {-1, 4, 8, 2, -1}};
  // With no heads, there is none.
  DeltaNetConfig delta_net;

  bool operator==(const TwinShapes&) const = default;
};

struct TwinMismatch {
  std::string op;
  std::string detail;
};

// Whether a model of these shapes runs the op.
bool IsUsed(std::string_view op, const TwinShapes& shapes);

// Runs each used op of both tables on the same seeded inputs in `device`'s memory, in each of the
// forms that a step uses, and lists the ops whose results differ by more than rounding, or that
// throw.
std::vector<TwinMismatch> CompareWithTwins(Device& device, const Ops& fused, const Ops& twins,
                                           const TwinShapes& shapes);

}  // namespace traind::engine

#endif  // TRAIND_ENGINE_CHECKS_TWIN_CHECK_H_
