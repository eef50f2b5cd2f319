#ifndef TRAIND_ENGINE_OPS_OPS_H_
#define TRAIND_ENGINE_OPS_OPS_H_

#include <cmath>
#include <cstdint>
#include <functional>
#include <span>

#include "engine/ops/matrix.h"
#include "model/activation.h"

// The operations that a step is made of. Each has a plain ATen twin in ops/reference, which
// defines it, and a fused form in ops/cpu and ops/cuda.
//
// Activations are fp32 on a CPU; on a GPU they have the base's dtype. Frozen weights are bf16 or
// fp32. Sums are taken in fp32, in an order that depends on the shapes alone, but for a GPU's
// attention. Matrices have at least one row, but any width, stride and alignment. All lie in the
// device's memory, except what is marked as on the host. On a GPU an op only queues work; it
// reports failure by throwing.
namespace traind::engine {

// left [m, k] · right [k, n]. Either may be a transposed view.
struct Factors {
  Matrix left;
  Matrix right;
};

// A low-rank product that is added to the output's columns from `first_col` on: an adapter's part.
struct LowRankTerm {
  Factors factors;
  int64_t first_col = 0;
};

// out = scale·(main + low_rank terms) + bias + addend.
// On a GPU all factors and the bias have one dtype, and `out` has that or fp32.
struct MultiplyArgs {
  Factors main;
  // In order, and not overlapping. Their left factors are not transposed.
  std::span<const LowRankTerm> low_rank;
  float scale = 1;
  // Optional: [1, n].
  Matrix bias;
  // Optional, in out's dtype. It may be `out` itself.
  Matrix addend;
  Matrix out;
  // What a profile calls it.
  const char* label = "Multiply";
};

// Each row of `x` is one or more groups as wide as `weight`, and each group is normalised alone.
struct NormArgs {
  Matrix x;
  // One that has its `cols` but no data is all zeros.
  Matrix weight;
  float epsilon = 0;
  Matrix out;
  // Added to each weight, in fp32.
  float weight_offset = 0;
  // Optional: added to the result. It may be `out`.
  Matrix addend;
};

// grad_x = the norm's gradient + addend. `grad_x` may be `grad_out` or `addend`.
struct NormBackwardArgs {
  Matrix x;
  Matrix weight;
  float epsilon = 0;
  Matrix grad_out;
  // Optional.
  Matrix addend;
  Matrix grad_x;
  float weight_offset = 0;
};

// The same, but each group's mean is first taken from it.
struct LayerNormArgs : NormArgs {
  // Like `weight`.
  Matrix bias;
};

struct LayerNormBackwardArgs : NormBackwardArgs {};

// Rotates the first n = table.cols elements of each head of `x` in place, pairing element i with
// element i + n / 2.
struct RopeArgs {
  Matrix x;
  // int32 [1, x.rows].
  Matrix positions;
  // fp32 [positions, n]: the cosines of a position's angles, then their sines.
  Matrix table;
  // Rotates the other way, which is the backward pass.
  bool inverse = false;
  // 0 is n.
  int64_t head_dim = 0;

  int64_t HeadWidth() const { return head_dim > 0 ? head_dim : table.cols; }
};

// Causal grouped-query attention over a forest of packed spans. A token's path is its own span up
// to itself, after the path of that span's parent; without parents, each span is a sequence.
struct AttentionArgs {
  // [tokens, heads · head_dim], and [tokens, kv_heads · head_dim] twice.
  Matrix q, k, v;
  int64_t head_dim = 0;
  // How many positions of its path a token sees, itself included; 0 for all.
  int64_t window = 0;
  // Each span's first row of `q`, then the number of rows: on the host, and as int32 [1, n].
  std::span<const int32_t> host_offsets;
  Matrix offsets;
  // Like q.
  Matrix out;
  // Dense fp32 [heads, tokens]: the natural log of each softmax's denominator.
  Matrix log_sums;
  // The base is bf16, so the factors of attention's products may be rounded to that too.
  bool may_round = false;
  // Of the scores; 0 is 1 / sqrt(head_dim).
  float scale = 0;
  // Unless it is 0, each scaled score s becomes soft_cap · tanh(s / soft_cap).
  float soft_cap = 0;
  // Unless it is 0, no sequence is longer, and some may be empty. A GPU then queues the same work
  // wherever the sequences begin, so that a graph of it can serve other rows.
  int64_t length_bound = 0;
  // On the host. For each span, the row of the token that comes just before its first, in an
  // earlier span, or -1. Empty where all are -1. Otherwise there is no length bound and
  // no empty span, and the order is depth-first, as that of sorted rows is: a span's parent is on
  // the path of the row just before the span.
  std::span<const int32_t> host_parents;

  float ScoreScale() const {
    return scale > 0 ? scale : 1 / std::sqrt(static_cast<float>(head_dim));
  }
};

// Each weight is exp(its score - the given log sum), and is never normalised again. `out` must be
// the values' sum under those weights, which a kernel may read or compute.
struct AttentionBackwardArgs {
  // With `out` and `log_sums` as Attention left them, or AddSinks after it.
  AttentionArgs forward;
  Matrix grad_out;
  Matrix grad_q, grad_k, grad_v;
};

// Gives each head's softmax one more score, its sink, whose value is zero. In place, each log sum
// becomes logaddexp(log sum, sink), and the head's output is multiplied by exp(old - new).
struct AddSinksArgs {
  // A frozen weight, [1, heads].
  Matrix sinks;
  // As Attention left them.
  Matrix out, log_sums;
};

// out = activation(gate) · up, all of one shape and dtype. On a GPU that may always be fp32.
//
// With kClampedSwiglu, out = g · sigmoid(1.702 · g) · (u + 1), where g = min(gate, 7) and
// u = clamp(up, -7, 7). `gate` and `up` are then the even and odd columns of one matrix.
struct GateArgs {
  // `up` is optional.
  Matrix gate, up, out;
  Activation activation = Activation::kSilu;
  // Optional fp32 [1, tokens]: a factor for each row of the result.
  Matrix row_weights;
};

// Works in place: `gate` and `up` become their own gradients, and `grad_out` becomes the forward
// pass's output, which the next layer's adapter needs and which was not kept.
struct GateBackwardArgs {
  Matrix gate, up, grad_out;
  Activation activation = Activation::kSilu;
  // Optional, as in the forward pass. They become their own gradient too.
  Matrix row_weights;
};

// Chooses each token's k experts: those with the largest logits, the largest first, and of equal
// ones the lowest. Their weights are the softmax of the logits. It then gives each choice a row,
// by expert and within an expert by token, so that an expert's rows lie together.
struct RouteArgs {
  // fp32 [tokens, experts].
  Matrix logits;
  // The softmax is over the chosen experts alone.
  bool among_chosen = false;
  // Dense [tokens, k]: int32, fp32 and int32. A token's choices are valid and distinct, whatever
  // its logits are.
  Matrix choices, weights, rows;
  // int32 and fp32 [1, tokens · k].
  Matrix row_tokens, row_weights;
  // int32 [1, experts]: where each expert's rows end.
  Matrix ends;
  // Optional frozen weight, [1, experts]. `row_weights` are multiplied by their expert's, and
  // `weights` are not.
  Matrix expert_scales;
};

struct RouteBackwardArgs {
  // With `choices`, `weights` and `rows` as the forward pass left them.
  RouteArgs forward;
  // Like `row_weights`, which it may be.
  Matrix grad_row_weights;
  // In the activations' dtype.
  Matrix grad_logits;
};

// out[i] = the sum over j, in order, of from[indices[i][j]], + addend[i].
struct SumRowsArgs {
  Matrix from;
  // int32 [out.rows, k].
  Matrix indices;
  // Optional. It may be `out`.
  Matrix addend;
  Matrix out;
};

// out = left + right, all in the activations' dtype. `out` may be either.
struct AddArgs {
  Matrix left, right, out;
};

// out = x · scale · factor, in the activations' dtype. `out` may be `x`.
struct ScaleArgs {
  Matrix x, out;
  float scale = 1;
  // Optional frozen weight, [1, 1].
  Matrix factor;
};

// out = mask · x / (1 - probability) + addend, with the mask of dropout_mask.h.
struct DropoutArgs {
  Matrix x;
  // int32 [1, x.rows].
  Matrix token_keys;
  uint32_t module_key = 0;
  float probability = 0;
  // Optional. It may be `out`.
  Matrix addend;
  Matrix out;
};

// Moves rows between floating-point matrices of one width, converting their dtype.
struct CopyArgs {
  enum class Mode {
    // to[i] = from[i]
    kAll,
    // to[i] = from[indices[i] - first_index], leaving to[i] alone where `from` has no such row
    kGather,
    // to[indices[i]] = from[i], and every other row of `to` becomes zero; no index repeats
    kScatter,
  };

  Matrix from;
  Matrix to;
  Mode mode = Mode::kAll;
  // int32 [1, n].
  Matrix indices;
  int64_t first_index = 0;
  // Multiplies what is moved. Unless it is 1, `to` has the activations' dtype.
  float scale = 1;
};

// The head's softmax is taken a slice of the vocabulary at a time, so that no token's whole logits
// ever exist. Between slices, each token has a row of fp32 state with these columns.
enum SoftmaxColumn { kMaxLogit, kSumOfExps, kTargetLogit, kSoftmaxColumns };

// Takes one slice into the state; the slice with first_id 0 starts it afresh.
struct SoftmaxSliceArgs {
  // [tokens, slice]. Becomes exp(logit - the largest logit so far).
  Matrix logits;
  int64_t first_id = 0;
  // int32 [1, tokens].
  Matrix targets;
  Matrix state;
  // Optional fp32 [tokens, hidden]: the head's rows, weighted by earlier slices' exponentials. It
  // is rescaled to the new largest logit, and left alone by the first slice.
  Matrix weighted_rows;
  // Unless it is 0, each logit is first capped as attention's scores are. The state is then that of
  // the capped logits, and each exponential that is left in `logits` carries its cap's slope.
  float soft_cap = 0;
};

// After the last slice: each token's loss and, optionally,
// grad = the token's weight · (weighted_rows / sum of exps - the target's cap's slope ·
// target_rows).
struct FinishLossArgs {
  Matrix state;
  // fp32 [1, tokens].
  Matrix losses;
  Matrix weighted_rows;
  // The head's row for each token's target, in the activations' dtype. `grad` may be this matrix.
  Matrix target_rows;
  // Like `losses`.
  Matrix weights;
  Matrix grad;
  float soft_cap = 0;
  // Optional, like `losses`: 1 where no logit is above the target's, and otherwise 0.
  Matrix hits;
};

// Turns a slice of logits, in place, into the token's weight · (softmax - one-hot) · the cap's
// slope, given the finished state. Only an adapter on the head needs this second pass.
struct LogitGradientArgs {
  Matrix logits;
  int64_t first_id = 0;
  Matrix targets;
  Matrix state;
  // fp32 [1, tokens].
  Matrix weights;
  float soft_cap = 0;
};

// Elements of a flat buffer: one adapter's A or B.
struct Segment {
  int64_t offset;
  int64_t size;
  // Multiplies the learning rate, in the weight decay too.
  float rate_scale = 1;
  // How many adapters it holds the factors of: As one above the other, and Bs side by side.
  int32_t stacked = 1;
};

// Segments in pairs, an adapter's A and then its B, which together cover a flat buffer.
struct Segments {
  std::span<const Segment> host;
  // The same array, in the device's memory.
  const Segment* device = nullptr;
};

// out[i] = the sum of the squares of segment i. Both matrices are one fp32 row.
struct SquaredNormsArgs {
  Matrix flat;
  Segments segments;
  Matrix out;
};

// With torch's defaults.
struct AdamSettings {
  double beta1 = 0.9;
  double beta2 = 0.999;
  double epsilon = 1e-8;
};

// Clips and applies the gradients as torch's clip_grad_norm_ and AdamW do, and zeroes them. Where
// their norm is not finite it changes nothing. Every matrix is one fp32 row.
struct AdamWArgs {
  Matrix values, grads, first_moments, second_moments;
  Segments segments;
  // The gradients' SquaredNorms.
  Matrix grad_squares;
  // 0 turns clipping off.
  float max_grad_norm = 0;
  float learning_rate = 0;
  float weight_decay = 0;
  // From 1.
  int64_t step = 1;
  // Gets the squared norm of each segment's change.
  Matrix delta_squares;
  AdamSettings adam;
};

// Gradients are scaled by min(1, max_grad_norm / (norm + kClipEpsilon)).
inline constexpr double kClipEpsilon = 1e-6;

// out[i] = the squared Frobenius norm of B·A for pair i, as the sum of (BᵀB) ∘ (AAᵀ). For a
// stack it is the sum over its adapters.
struct ProductNormsArgs {
  Matrix values;
  Segments segments;
  int64_t r = 0;
  Matrix out;
};

// Each of these is defined in a header of its own, in this folder.
struct AdafactorArgs;
struct CachedAttentionArgs;
struct CachedDeltaRuleArgs;
struct CachedShortConvArgs;
struct ChooseTokensArgs;
struct DeltaRuleArgs;
struct DeltaRuleBackwardArgs;
struct ExpandArgs;
struct RowGainsArgs;
struct ScaleColumnsArgs;
struct ScaleColumnsBackwardArgs;
struct ShortConvArgs;
struct ShortConvBackwardArgs;

// X(name, argument type) for every op.
#define TRAIND_FOR_EACH_OP(X)                 \
  X(Multiply, MultiplyArgs)                   \
  X(RmsNorm, NormArgs)                        \
  X(RmsNormBackward, NormBackwardArgs)        \
  X(LayerNorm, LayerNormArgs)                 \
  X(LayerNormBackward, LayerNormBackwardArgs) \
  X(Rope, RopeArgs)                           \
  X(Attention, AttentionArgs)                 \
  X(AttentionBackward, AttentionBackwardArgs) \
  X(AddSinks, AddSinksArgs)                   \
  X(ShortConv, ShortConvArgs)                 \
  X(ShortConvBackward, ShortConvBackwardArgs) \
  X(DeltaRule, DeltaRuleArgs)                 \
  X(DeltaRuleBackward, DeltaRuleBackwardArgs) \
  X(Gate, GateArgs)                           \
  X(GateBackward, GateBackwardArgs)           \
  X(Route, RouteArgs)                         \
  X(RouteBackward, RouteBackwardArgs)         \
  X(SumRows, SumRowsArgs)                     \
  X(Add, AddArgs)                             \
  X(Scale, ScaleArgs)                         \
  X(Dropout, DropoutArgs)                     \
  X(Copy, CopyArgs)                           \
  X(SoftmaxSlice, SoftmaxSliceArgs)           \
  X(FinishLoss, FinishLossArgs)               \
  X(LogitGradient, LogitGradientArgs)         \
  X(SquaredNorms, SquaredNormsArgs)           \
  X(AdamW, AdamWArgs)                         \
  X(Adafactor, AdafactorArgs)                 \
  X(ProductNorms, ProductNormsArgs)           \
  X(Expand, ExpandArgs)                       \
  X(CachedAttention, CachedAttentionArgs)     \
  X(CachedShortConv, CachedShortConvArgs)     \
  X(CachedDeltaRule, CachedDeltaRuleArgs)     \
  X(ChooseTokens, ChooseTokensArgs)           \
  X(RowGains, RowGainsArgs)                   \
  X(ScaleColumns, ScaleColumnsArgs)           \
  X(ScaleColumnsBackward, ScaleColumnsBackwardArgs)

// A table rather than an interface, so that one op can be replaced by its twin, or timed.
struct Ops {
#define TRAIND_DECLARE_OP(name, Args) std::function<void(const Args&)> name;
  TRAIND_FOR_EACH_OP(TRAIND_DECLARE_OP)
#undef TRAIND_DECLARE_OP
};

}  // namespace traind::engine

#endif  // TRAIND_ENGINE_OPS_OPS_H_
