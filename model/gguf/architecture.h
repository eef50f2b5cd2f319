#ifndef TRAIND_MODEL_GGUF_ARCHITECTURE_H_
#define TRAIND_MODEL_GGUF_ARCHITECTURE_H_

#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "model/config.h"

namespace traind {

// One of llama.cpp's architectures. Each builds a fixed graph, which its keys change only in part.
struct GgufArchitecture {
  // What says which layers have a window.
  enum class Windows { kNone, kPeriod, kList };
  // When it reads a divisor for each of RoPE's frequencies.
  enum class Divisors { kNever, kOptional, kAlways };

  std::string_view name;
  std::vector<std::string_view> model_types;
  bool has_gelu = false;
  // RoPE turns neighbouring elements of a head, where transformers pairs its two halves.
  bool pairs_neighbours = false;
  Divisors divisors = Divisors::kNever;
  // It reads biases other than those of the queries, keys and values.
  bool has_biases = false;
  bool is_always_tied = false;
  bool needs_caps = false;
  // The heads together are as wide as the model.
  bool heads_fill_stream = false;
  Windows windows = Windows::kNone;
  int usual_window_period = 0;
  // With this many layers, attention is scaled by the model's width over its heads.
  int layers_of_27b = 0;
  // Attention is not scaled at all.
  bool is_unscaled = false;
  // A layer's experts have one tensor for their gates and ups.
  bool joins_gate_and_up = false;
  // What it calls the norm before the MLP.
  std::string_view mlp_norm = "ffn_norm";
};

// The one that computes what `model` does. Any other model is bad input, which says why.
absl::StatusOr<const GgufArchitecture*> ChooseGgufArchitecture(const ModelConfig& model);

// The least n such that every nth layer, and no other, attends to all positions; 0 if there is
// none.
int PeriodOfFullAttention(const ModelConfig& model);

}  // namespace traind

#endif  // TRAIND_MODEL_GGUF_ARCHITECTURE_H_
