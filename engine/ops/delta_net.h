#ifndef TRAIND_ENGINE_OPS_DELTA_NET_H_
#define TRAIND_ENGINE_OPS_DELTA_NET_H_

#include <algorithm>
#include <cstdint>
#include <stdexcept>

#include "engine/ops/chunked_forest.h"
#include "engine/ops/ops.h"

// The ops of a Gated DeltaNet. Both follow each token's path through the batch's forest.
namespace traind::engine {

// out = SiLU of a causal convolution of each channel alone. Inputs before a path begins are zero.
struct ShortConvArgs {
  // [tokens, channels].
  Matrix x;
  // Dense [channels, width]. The last column weighs the token's own input.
  Matrix weight;
  const ChunkedForest* forest = nullptr;
  Matrix out;
};

struct ShortConvBackwardArgs {
  // Its `out` is not used.
  ShortConvArgs forward;
  // Becomes the gradient of SiLU's input.
  Matrix grad_out;
  // It may be `x`.
  Matrix grad_x;
};

// The gated delta rule. Each value head has a state S of [key_dim, value_dim], which starts at
// zero. With its key head's q and k scaled to length 1, and q then by 1 / sqrt(key_dim), a token
// does
//   S ← exp(-exp(decay_log) · softplus(a + decay_bias)) · S
//   S ← S + k · (sigmoid(b) · (v - Sᵀk))ᵀ
//   out = Sᵀq
// On a GPU with bf16 activations, the factors of its products are rounded to TF32.
struct DeltaRuleArgs {
  // [tokens, key_heads · key_dim] twice, and [tokens, heads · value_dim]. Consecutive heads share
  // a key head.
  Matrix q, k, v;
  // [tokens, heads].
  Matrix b, a;
  // [1, heads], in the base's dtype.
  Matrix decay_log, decay_bias;
  int64_t key_dim = 0;
  const ChunkedForest* forest = nullptr;
  // Dense fp32, as large as DeltaRuleScratchCols asks.
  Matrix scratch;
  // Like v.
  Matrix out;

  int64_t heads() const { return b.cols; }
  int64_t key_heads() const { return k.cols / key_dim; }
  int64_t group() const { return heads() / key_heads(); }
  int64_t value_dim() const { return v.cols / heads(); }

  DeltaRuleScratch ScratchOn(DeviceKind device) const { return {device, key_dim, value_dim()}; }
  int64_t FloatsOfHead(DeviceKind device) const {
    const DeltaRuleScratch head = ScratchOn(device);
    return q.rows * head.for_token + forest->slots() * head.for_slot;
  }
  // How many of `count` heads go at once, in the fewest equal waves that the scratch has room for.
  int64_t WaveOf(int64_t count, DeviceKind device) const {
    const int64_t room = scratch.rows * scratch.cols / FloatsOfHead(device);
    if (room == 0) throw std::logic_error("a batch forks more often than the plan allows for");
    return CeilDiv(count, CeilDiv(count, room));
  }
};

// It computes the states again, so the forward pass keeps nothing for it.
struct DeltaRuleBackwardArgs {
  // Its `out` is not used.
  DeltaRuleArgs forward;
  Matrix grad_out;
  Matrix grad_q, grad_k, grad_v;
  // They may be `b` and `a`.
  Matrix grad_b, grad_a;
};

// Added to the squared length of a query or a key.
inline constexpr float kL2NormEpsilon = 1e-6f;
// Above this, softplus(x) is x.
inline constexpr float kSoftplusThreshold = 20;

}  // namespace traind::engine

#endif  // TRAIND_ENGINE_OPS_DELTA_NET_H_
