// The gated delta rule after cached states. A task is one head of one span, and takes a token at a
// time, so that no sum depends on where a sequence was cut.

#include <algorithm>
#include <cmath>

#include "engine/ops/cpu/cpu_ops.h"
#include "engine/ops/sampling.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "engine/ops/cpu/cached_delta_rule.cc"
#include <hwy/foreach_target.h>

#include "engine/ops/cpu/delta_rule_chunk-inl.h"

HWY_BEFORE_NAMESPACE();
namespace traind::engine::cpu::HWY_NAMESPACE {
namespace {

// One token of one head.
struct DeltaToken {
  const float *q, *k, *v;
  // They give q and k their lengths.
  float query_scale, key_scale;
  float beta, decay;
  float* out;
};

// A state's columns are independent. This takes kCount vectors of them, from `first` on, so that
// their sums stay in registers.
template <int kCount, bool kWhole>
HWY_INLINE void AdvanceColumns(const DeltaToken token, const Matrix state, Lanes<kWhole> first) {
  const auto at = [&](int i) { return Lanes<kWhole>{first.offset + i * kLanes, first.count}; };
  Floats written[kCount], sums[kCount];
  for (int i = 0; i < kCount; ++i) sums[i] = Splat(0);
  for (int64_t row = 0; row < state.rows; ++row) {
    HWY_UNROLL(4)
    for (int i = 0; i < kCount; ++i) {
      sums[i] = hn::MulAdd(at(i).Load(state.row<float>(row)), Splat(token.k[row]), sums[i]);
    }
  }
  for (int i = 0; i < kCount; ++i) {
    const Floats error =
        hn::NegMulAdd(sums[i], Splat(token.decay * token.key_scale), at(i).Load(token.v));
    written[i] = hn::Mul(error, Splat(token.beta * token.key_scale));
    sums[i] = Splat(0);
  }
  for (int64_t row = 0; row < state.rows; ++row) {
    float* const values = state.row<float>(row);
    const Floats k = Splat(token.k[row]), q = Splat(token.q[row]);
    HWY_UNROLL(4)
    for (int i = 0; i < kCount; ++i) {
      const Floats after =
          hn::MulAdd(at(i).Load(values), Splat(token.decay), hn::Mul(k, written[i]));
      at(i).Store(after, values);
      sums[i] = hn::MulAdd(after, q, sums[i]);
    }
  }
  for (int i = 0; i < kCount; ++i)
    at(i).Store(hn::Mul(sums[i], Splat(token.query_scale)), token.out);
}

void Advance(const DeltaToken& token, const Matrix& state) {
  constexpr int kVectors = 4;
  int64_t col = 0;
  for (; col + kVectors * kLanes <= state.cols; col += kVectors * kLanes) {
    AdvanceColumns<kVectors>(token, state, Lanes<true>{col, kLanes});
  }
  for (; col < state.cols; col += kLanes) {
    AdvanceColumns<1>(token, state,
                      Lanes<false>{col, static_cast<size_t>(std::min(kLanes, state.cols - col))});
  }
}

void RunSpan(const CachedDeltaRuleArgs& args, const CachedSpan& span, int64_t head) {
  const int64_t key_dim = args.key_dim, value_dim = args.value_dim();
  const int64_t key_col = head / args.group() * key_dim;
  float* const state = args.states.row<float>(span.slot) + head * key_dim * value_dim;
  if (span.cached == 0) std::fill_n(state, key_dim * value_dim, 0.f);
  const float rate = -std::exp(FactorAt(args.decay_log, head));
  const auto inverse_length = [&](const float* x) HWY_ATTR {
    return 1 / std::sqrt(Dot(x, x, key_dim) + kL2NormEpsilon);
  };
  for (int64_t row = span.first; row < span.first + span.count; ++row) {
    const float* const q = args.q.row<float>(row) + key_col;
    const float* const k = args.k.row<float>(row) + key_col;
    const float a = args.a.row<float>(row)[head] + FactorAt(args.decay_bias, head);
    Advance({.q = q,
             .k = k,
             .v = args.v.row<float>(row) + head * value_dim,
             .query_scale = inverse_length(q) / std::sqrt(static_cast<float>(key_dim)),
             .key_scale = inverse_length(k),
             .beta = ScalarSigmoid(args.b.row<float>(row)[head]),
             .decay = TokenDecay(rate, a),
             .out = args.out.row<float>(row) + head * value_dim},
            Matrix::Dense(state, DType::kF32, key_dim, value_dim));
  }
}

}  // namespace

void CachedDeltaRule(ThreadPool& pool, const CachedDeltaRuleArgs& args) {
  pool.Run(std::ssize(args.spans.host) * args.heads(), [&](int64_t task, Scratch&) {
    RunSpan(args, args.spans.host[task / args.heads()], task % args.heads());
  });
}

}  // namespace traind::engine::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace traind::engine::cpu {

HWY_EXPORT(CachedDeltaRule);

void AddCachedDeltaRule(ThreadPool& pool, Ops& ops) {
  ops.CachedDeltaRule = std::bind_front(HWY_DYNAMIC_POINTER(CachedDeltaRule), std::ref(pool));
}

}  // namespace traind::engine::cpu
#endif
