#ifndef TRAIND_TESTS_ENGINE_DELTA_NET_OPS_H_
#define TRAIND_TESTS_ENGINE_DELTA_NET_OPS_H_

#include "engine/checks/twin_check.h"
#include "engine/ops/delta_net.h"

namespace traind::engine {

inline Ops DeltaNetOps(const Ops& all) {
  return {.ShortConv = all.ShortConv,
          .ShortConvBackward = all.ShortConvBackward,
          .DeltaRule = all.DeltaRule,
          .DeltaRuleBackward = all.DeltaRuleBackward,
          .CachedShortConv = all.CachedShortConv,
          .CachedDeltaRule = all.CachedDeltaRule};
}

// What a job on a published model compares. A false alarm there would cost it the fused op.
inline TwinShapes Qwen35Check(int64_t key_heads) {
  return {.weight_dtype = DType::kBf16,
          .lengths = {1, 12, 261},
          .forest = {{61, 50, 21, 1, 3}, {-1, 44, 100, 116, -1}},
          .delta_net = {key_heads, 2, 128, 128, 4}};
}

// The delta rule, with just the scratch that `heads` at a time need.
inline Ops DeltaRuleInWaves(const Ops& all, DeviceKind device, int64_t heads) {
  const auto cramped = [=](DeltaRuleArgs args) {
    args.scratch = Matrix::Dense(args.scratch.data, DType::kF32, heads, args.FloatsOfHead(device));
    return args;
  };
  return {.DeltaRule = [=](const DeltaRuleArgs& args) { all.DeltaRule(cramped(args)); },
          .DeltaRuleBackward =
              [=](DeltaRuleBackwardArgs args) {
                args.forward = cramped(args.forward);
                all.DeltaRuleBackward(args);
              }};
}

}  // namespace traind::engine

#endif  // TRAIND_TESTS_ENGINE_DELTA_NET_OPS_H_
