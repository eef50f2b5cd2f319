#ifndef TRAIND_PLAN_DELTA_RULE_SCRATCH_H_
#define TRAIND_PLAN_DELTA_RULE_SCRATCH_H_

#include <algorithm>
#include <cstdint>

#include "common/bytes.h"
#include "plan/plan.h"

// The working memory of the gated delta rule. The plan sizes it by these rules, and the ops divide
// it by them.

namespace traind {

// The most tokens that a recurrent op takes together.
inline constexpr int kChunkTokens = 64;
// Of a ChunkedForest's table.
inline constexpr int64_t kChunkTableRows = 6;

// The floats that one head needs while it is in progress.
struct DeltaRuleScratch {
  // A GPU keeps this many numbers for each token, and its row of this many matrices of its chunk.
  static constexpr int kTokenFactors = 32, kChunkMatrices = 4;

  DeltaRuleScratch(DeviceKind device, int64_t key_dim, int64_t value_dim)
      : key_stride(RoundUp(key_dim, 16)),
        value_stride(RoundUp(value_dim, 16)),
        for_token(device == DeviceKind::kCpu ? value_stride
                                             : kTokenFactors + kChunkMatrices * kChunkTokens +
                                                   2 * key_stride + 2 * value_stride),
        for_slot(2 * key_dim * value_stride) {}

  int64_t key_stride, value_stride;
  // A slot holds the state between two chunks, and its gradient.
  int64_t for_token, for_slot;
};

// The scratch has a row of this many floats for each token. Where that
// is too little for all heads, they go in waves. One head always fits, even in a batch that
// `may_fork` at every other token, which is the most that one can.
inline int64_t DeltaRuleScratchCols(DeviceKind device, const DeltaNetConfig& net, bool may_fork) {
  // That many fill a GPU. A CPU takes the value heads of one key head in turn.
  constexpr int64_t kMostHeads = 32;
  const int64_t heads =
      std::min(kMostHeads, device == DeviceKind::kCpu ? net.key_heads : net.value_heads);
  const DeltaRuleScratch head(device, net.key_dim, net.value_dim);
  const auto with_slot_every = [&](int64_t tokens) {
    return head.for_token + CeilDiv(head.for_slot, tokens);
  };
  if (!may_fork) return heads * with_slot_every(kChunkTokens);
  return std::max(heads * with_slot_every(kChunkTokens * 3 / 4), with_slot_every(2));
}

}  // namespace traind

#endif  // TRAIND_PLAN_DELTA_RULE_SCRATCH_H_
