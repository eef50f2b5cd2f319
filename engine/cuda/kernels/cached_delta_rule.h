#ifndef TRAIND_ENGINE_CUDA_KERNELS_CACHED_DELTA_RULE_H_
#define TRAIND_ENGINE_CUDA_KERNELS_CACHED_DELTA_RULE_H_

#include <bit>
#include <cstdint>
#include <stdexcept>

#include "common/bytes.h"
#include "engine/cuda/kernels/delta_rule.h"
#include "engine/cuda/kernels/span_table.h"

// The gated delta rule after cached states, a token at a time. A state's columns are independent,
// so a team keeps a few of them in registers for a whole span, a pack of rows to each member.
// States are stored transposed, which makes those packs neighbours.
namespace traind::engine::kernels {

inline constexpr int kTeamStateCols = 4;

// A warp keeps to one span and head, so its teams take the same tokens.
template <typename T, int N>
struct AdvanceStatesKernel {
  using Rows = Pack<float, kWide>;

  View<T> q, k, v, b, a, out;
  FrozenRow decay_log, decay_bias;
  SpanTable spans;
  View<float> states;
  int span_count, heads, group, key_dim, value_dim, team_size, head_teams;

  // A member's part of a head's state.
  struct Part {
    int head, first_row, first_col;
    Rows cols[kTeamStateCols];
  };

  TRAIND_DEVICE void operator()(const Thread& thread) const {
    const Team team(thread, team_size);
    const int id = static_cast<int>(team.id());
    if (id / head_teams / heads >= span_count) return;
    const CachedSpan span = spans[id / head_teams / heads];
    Part part{id / head_teams % heads, team.member() * kWide, id % head_teams * kTeamStateCols};
    const auto stored = [&](int i) {
      return states.at(span.slot, (part.head * value_dim + part.first_col + i) * key_dim);
    };
    TRAIND_UNROLL
    for (int i = 0; i < kTeamStateCols; ++i) {
      const bool exists = span.cached > 0 && part.first_col + i < value_dim;
      part.cols[i] = LoadWithin<N>(stored(i), part.first_row, exists ? key_dim : 0);
    }
    const float rate = -expf(decay_log[part.head]), bias = decay_bias[part.head];
    for (int token = span.first; token < span.first + span.count; ++token) {
      Advance(team, token, TokenDecay(rate, static_cast<float>(*a.at(token, part.head)) + bias),
              part);
    }
    TRAIND_UNROLL
    for (int i = 0; i < kTeamStateCols; ++i) {
      if (part.first_col + i >= value_dim) continue;
      StoreWithin<N>(part.cols[i], stored(i), part.first_row, key_dim);
    }
  }

  // The output is found from the state before the token, so that the team sums only once.
  TRAIND_DEVICE void Advance(const Team& team, int token, float decay, Part& part) const {
    enum { kQQ, kKK, kQK, kKS, kQS = kKS + kTeamStateCols, kDots = kQS + kTeamStateCols };
    const int key_col = part.head / group * key_dim;
    const Rows query = LoadWithin<N>(q.at(token, key_col), part.first_row, key_dim);
    const Rows key = LoadWithin<N>(k.at(token, key_col), part.first_row, key_dim);
    const float beta = Sigmoid(static_cast<float>(*b.at(token, part.head)));
    float dots[kDots] = {Dot(query, query), Dot(key, key), Dot(query, key)};
    float values[kTeamStateCols];
    TRAIND_UNROLL
    for (int i = 0; i < kTeamStateCols; ++i) {
      const int col = Smaller(part.first_col + i, value_dim - 1);
      values[i] = static_cast<float>(*v.at(token, part.head * value_dim + col));
      dots[kKS + i] = Dot(key, part.cols[i]);
      dots[kQS + i] = Dot(query, part.cols[i]);
    }
    team.SumEach(dots);
    const float key_scale = 1 / sqrtf(dots[kKK] + kL2NormEpsilon);
    const float query_scale = 1 / sqrtf((dots[kQQ] + kL2NormEpsilon) * static_cast<float>(key_dim));
    TRAIND_UNROLL
    for (int i = 0; i < kTeamStateCols; ++i) {
      const float written = key_scale * beta * (values[i] - decay * key_scale * dots[kKS + i]);
      part.cols[i] = Scaled(part.cols[i], decay);
      Add(Scaled(key, written), part.cols[i]);
      if (team.member() > 0 || part.first_col + i >= value_dim) continue;
      *out.at(token, part.head * value_dim + part.first_col + i) =
          static_cast<T>(query_scale * (decay * dots[kQS + i] + dots[kQK] * written));
    }
  }
};

template <typename Queue>
void Run(const Queue& queue, const CachedDeltaRuleArgs& args) {
  const auto team_size = static_cast<int>(std::bit_ceil<uint64_t>(CeilDiv(args.key_dim, kWide)));
  if (team_size > kWarpThreads) throw std::invalid_argument("its keys are more than 256 wide");
  const int64_t spans = std::ssize(args.spans.host);
  const int64_t head_teams =
      RoundUp(CeilDiv(args.value_dim(), kTeamStateCols), kWarpThreads / team_size);
  const bool wide = args.key_dim % kWide == 0 && AllowWide({args.q, args.k, args.states});
  WithPack(args.q.dtype, wide, [&]<typename T, int N>() {
    queue.Launch(
        BlocksFor(spans * args.heads() * head_teams * team_size),
        AdvanceStatesKernel<T, N>{
            args.q, args.k, args.v, args.b, args.a, args.out, args.decay_log, args.decay_bias,
            args.spans, args.states, static_cast<int>(spans), static_cast<int>(args.heads()),
            static_cast<int>(args.group()), static_cast<int>(args.key_dim),
            static_cast<int>(args.value_dim()), team_size, static_cast<int>(head_teams)});
  });
}

}  // namespace traind::engine::kernels

#endif  // TRAIND_ENGINE_CUDA_KERNELS_CACHED_DELTA_RULE_H_
