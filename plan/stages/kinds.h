#ifndef TRAIND_PLAN_STAGES_KINDS_H_
#define TRAIND_PLAN_STAGES_KINDS_H_

#include <optional>
#include <variant>
#include <vector>

#include "plan/stages/parts.h"

// Each kind of stage, with all that its forward and backward passes in engine/stages use.

namespace traind {

struct EmbeddingSpec {
  std::vector<WeightSpec> slices;
  float scale = 1;
  Port output;
  // For a run of trained rows.
  BufferId one_hot = kNoBuffer;
};

// Trained rows of consecutive tokens go through the products together, up to this many.
inline constexpr int64_t kLongestTokenRun = 16;

// Per-layer embeddings: every layer's input, side by side, from a table and from the embedding.
struct LayerInputsSpec {
  std::vector<WeightSpec> slices;
  float table_scale = 1;
  Port input, output;
  LinearSpec projection;
  NormSpec norm;
  BufferId projected = kNoBuffer, grad_input = kNoBuffer;
};

// A layer's use of its part of those, which a gate lets through.
struct LayerInputSpec {
  BranchSpec branch;
  LinearSpec gate, projection;
  Activation activation = Activation::kSilu;
  // A layer's part of this becomes its own gradient.
  Port all;
  int64_t first_col = 0;
  BufferId own = kNoBuffer, ungated = kNoBuffer, gated = kNoBuffer;
};

struct AttentionSpec {
  // Columns that the checkpoint has elsewhere than attention wants them.
  struct Move {
    int64_t stored, apart, count;
  };

  BranchSpec branch;
  LinearSpec qkv, output;
  NormSpec query_norm, key_norm, value_norm;
  WeightSpec sinks;
  int64_t heads = 0, kv_heads = 0, head_dim = 0;
  // As in LayerConfig and ModelConfig.
  int64_t window = 0;
  float scale = 0, cap = 0;
  int query_rope = kNoRope, key_rope = kNoRope;
  // The projection gives the queries and then, where it has them, keys, values and gates.
  bool has_keys = true, has_values = true, has_gates = false;
  // All of its columns, or none if they are in that order already.
  std::vector<Move> moves;
  BufferId projected = kNoBuffer, grad_projected = kNoBuffer;
  // The queries, keys and values after their norms, where there are such.
  BufferId normed = kNoBuffer;
  BufferId attended = kNoBuffer, grad_attended = kNoBuffer, log_sums = kNoBuffer;
  BufferId gated = kNoBuffer;
  // As in CachedAttentionArgs.
  BufferId cache = kNoBuffer;
  // The keys and values that layers share, side by side. The last layer to use them is the first to
  // give their gradient.
  Port shared;
  bool is_last_sharer = false;
};

struct DeltaNetSpec {
  BranchSpec branch;
  DeltaNetConfig net;
  LinearSpec inputs, output;
  WeightSpec conv, decay_log, decay_bias;
  NormSpec norm;
  // The convolution's input, the output's gate, b and a. They become their own gradients.
  BufferId projected = kNoBuffer;
  // Queries, keys and values, which are cheaper to compute again than to keep.
  BufferId convolved = kNoBuffer, grad_convolved = kNoBuffer;
  // What the delta rule gives, then after its norm, and then after its gate.
  BufferId recalled = kNoBuffer, normed = kNoBuffer, gated = kNoBuffer;
  // As in DeltaRuleArgs, CachedShortConvArgs and CachedDeltaRuleArgs.
  BufferId scratch = kNoBuffer, history = kNoBuffer, state = kNoBuffer;
};

struct MlpSpec {
  BranchSpec branch;
  LinearSpec up, down;
  Activation activation = Activation::kSilu;
  // The activation's input and output.
  BufferId ungated = kNoBuffer, gated = kNoBuffer;
  // A shared expert's output has a weight for each token: the sigmoid of this projection.
  std::optional<LinearSpec> shared_gate;
  BufferId logit = kNoBuffer, weight = kNoBuffer, row_weights = kNoBuffer;
};

struct ExpertsSpec {
  struct Expert {
    WeightSpec up, up_bias, down, down_bias;
  };

  // Its projections have no weights, and its buffers have a row for each of a token's choices.
  MlpSpec mlp;
  LinearSpec router;
  // Where it is present, the router reads the branch's input through this, times `router_scale`.
  NormSpec router_norm;
  float router_scale = 1;
  BufferId router_input = kNoBuffer, grad_router_input = kNoBuffer;
  WeightSpec expert_scales;
  std::vector<Expert> experts;
  // A rank holds this many at a time.
  int experts_per_unit = 0;
  bool normalize_routes = false;
  // The experts' inputs, and then their outputs.
  BufferId sorted = kNoBuffer;
  // Each row's weight in the activations' dtype, for its expert's bias.
  BufferId bias_weights = kNoBuffer;
  // As in RouteArgs.
  BufferId logits = kNoBuffer, grad_logits = kNoBuffer;
  BufferId choices = kNoBuffer, weights = kNoBuffer, rows = kNoBuffer;
  BufferId row_tokens = kNoBuffer, row_weights = kNoBuffer, ends = kNoBuffer;
};

// output = residual + norm(input). The residual has the output's gradient.
struct JoinSpec {
  Port input, residual, output;
  NormSpec norm;
};

// output = input · a frozen number.
struct ScaleSpec {
  Port input, output;
  WeightSpec factor;
};

// The final norm, the projection to the vocabulary, and the loss.
struct HeadSpec {
  Port input;
  NormSpec norm;
  LinearSpec projection;
  std::vector<WeightSpec> slices;
  float cap = 0;
  BufferId normed = kNoBuffer, grad_normed = kNoBuffer;
  // Logits exist for one slice, and a bounded number of tokens.
  BufferId logits = kNoBuffer, softmax_state = kNoBuffer, weighted_rows = kNoBuffer;
  // Each target's loss, and whether it was the first choice.
  BufferId losses = kNoBuffer, hits = kNoBuffer;
};

using StageKind = std::variant<EmbeddingSpec, LayerInputsSpec, AttentionSpec, DeltaNetSpec, MlpSpec,
                               ExpertsSpec, LayerInputSpec, JoinSpec, ScaleSpec, HeadSpec>;

}  // namespace traind

#endif  // TRAIND_PLAN_STAGES_KINDS_H_
