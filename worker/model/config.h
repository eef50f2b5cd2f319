#ifndef TRAIND_WORKER_MODEL_CONFIG_H_
#define TRAIND_WORKER_MODEL_CONFIG_H_

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "worker/model/dtype.h"

namespace traind {

// A model family and size, as plain data over the one decoder.
struct ModelConfig {
  std::string model_type;
  int64_t vocab_size = 0;
  int64_t hidden_size = 0;
  int64_t intermediate_size = 0;
  int layers = 0;
  int64_t heads = 0;
  int64_t kv_heads = 0;
  int64_t head_dim = 0;
  int64_t max_positions = 0;
  float norm_epsilon = 0;
  // Radians per position, for each of a head's head_dim / 2 pairs, after any scaling.
  std::vector<double> rope_frequencies;
  // For each layer, how many positions a token sees, itself included; 0 for all.
  std::vector<int64_t> windows;
  bool qkv_bias = false;
  bool output_bias = false;
  bool mlp_bias = false;
  // An RMS norm over each head of the queries and keys, before RoPE.
  bool qk_norm = false;
  // The head is the embedding.
  bool tied = false;
  // What config.json says that the checkpoint holds.
  DType stored_dtype = DType::kF32;

  int64_t query_size() const { return heads * head_dim; }
  int64_t kv_size() const { return kv_heads * head_dim; }
};

// Reads the text of a config.json, with the family's defaults in transformers for absent keys.
// Whatever the decoder cannot compute exactly is refused by name.
absl::StatusOr<ModelConfig> ParseModelConfig(std::string_view config_json);

}  // namespace traind

#endif  // TRAIND_WORKER_MODEL_CONFIG_H_
