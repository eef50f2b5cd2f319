#ifndef TRAIND_WORKER_MODEL_FAMILIES_H_
#define TRAIND_WORKER_MODEL_FAMILIES_H_

#include <cstdint>
#include <string_view>

namespace traind {

enum class Bias { kNever, kAlways, kIfConfigured };

enum class Windows {
  kNever,
  // Every layer, where sliding_window is not null.
  kEveryLayer,
  // Layers from max_window_layers on, where use_sliding_window is true.
  kIfSwitchedOn,
};

// How a model_type differs from the plain decoder, and what transformers assumes for absent keys.
struct Family {
  std::string_view model_type;
  Bias qkv_bias = Bias::kNever;
  Bias output_bias = Bias::kNever;
  Bias mlp_bias = Bias::kNever;
  bool qk_norm = false;
  Windows windows = Windows::kNever;

  int64_t vocab_size = 0;
  int64_t hidden_size = 4096;
  int64_t intermediate_size = 0;
  int layers = 32;
  int64_t heads = 32;
  // 0 is as many as the heads.
  int64_t kv_heads = 0;
  // 0 is hidden_size / heads.
  int64_t head_dim = 0;
  int64_t max_positions = 0;
  double norm_epsilon = 1e-6;
  double rope_theta = 10'000;
  int64_t sliding_window = 4096;
  int max_window_layers = 28;
  bool tied = false;
};

inline constexpr Family kFamilies[] = {
    {
        .model_type = "llama",
        .qkv_bias = Bias::kIfConfigured,
        .output_bias = Bias::kIfConfigured,
        .mlp_bias = Bias::kIfConfigured,
        .vocab_size = 32'000,
        .intermediate_size = 11'008,
        .max_positions = 2048,
    },
    {
        .model_type = "mistral",
        .windows = Windows::kEveryLayer,
        .vocab_size = 32'000,
        .intermediate_size = 14'336,
        .kv_heads = 8,
        .max_positions = 131'072,
    },
    {
        .model_type = "qwen2",
        .qkv_bias = Bias::kAlways,
        .windows = Windows::kIfSwitchedOn,
        .vocab_size = 151'936,
        .intermediate_size = 22'016,
        .kv_heads = 32,
        .max_positions = 32'768,
    },
    {
        .model_type = "qwen3",
        .qkv_bias = Bias::kIfConfigured,
        .output_bias = Bias::kIfConfigured,
        .qk_norm = true,
        .windows = Windows::kIfSwitchedOn,
        .vocab_size = 151'936,
        .intermediate_size = 22'016,
        .kv_heads = 32,
        .head_dim = 128,
        .max_positions = 32'768,
    },
};

}  // namespace traind

#endif  // TRAIND_WORKER_MODEL_FAMILIES_H_
