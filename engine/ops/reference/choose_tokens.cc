// The twin of the choice of tokens: a row at a time, sorted, and in fp64.

#include <ATen/ops/arange.h>

#include <cmath>

#include "engine/ops/gumbel_noise.h"
#include "engine/ops/reference/views.h"
#include "engine/ops/sampling.h"

namespace traind::engine::reference {
namespace {

at::Tensor NoiseLike(const at::Tensor& logits, GumbelNoise noise) {
  const at::Tensor tokens = at::arange(logits.numel(), logits.options().dtype(at::kLong));
  const at::Tensor bits = ScrambleAll(
      ScrambleAll(tokens.add(int64_t{noise.offset()})).bitwise_xor(int64_t{noise.mask()}));
  const at::Tensor uniform = bits.to(at::kFloat).add(0.5).mul(0x1p-32).clamp_max(1 - 0x1p-24);
  return uniform.to(at::kDouble).neg().log1p().neg().log().neg();
}

// The smallest logit that is kept.
at::Tensor LeastKept(const at::Tensor& logits, const at::Tensor& scores, const Draw& draw) {
  const auto [sorted, order] = logits.sort(/*dim=*/0, /*descending=*/true);
  const bool cuts = draw.top_k > 0 && draw.top_k < logits.numel();
  at::Tensor least = sorted[cuts ? draw.top_k - 1 : -1];
  if (draw.top_p >= 1) return least;
  const at::Tensor shares =
      scores.masked_fill(logits.lt(least), -INFINITY).softmax(0).index_select(0, order);
  const at::Tensor beyond = shares.cumsum(0).sub(shares).ge(draw.top_p);
  return sorted.masked_fill(beyond, INFINITY).min().clamp(least, sorted[0]);
}

at::Tensor ChooseToken(const at::Tensor& row, float soft_cap, const Draw& draw) {
  const at::Tensor logits = row.masked_fill(row.isnan(), -INFINITY);
  if (draw.temperature == 0) return logits.argmax();
  const at::Tensor capped = Capped(logits, soft_cap);
  const at::Tensor scores = capped.sub(capped.max())
                                .mul(InverseTemperature(draw.temperature))
                                .masked_fill(logits.eq(-INFINITY), -INFINITY);
  return scores.add(NoiseLike(logits, GumbelNoise(draw.key)))
      .masked_fill(logits.lt(LeastKept(logits, scores, draw)), -INFINITY)
      .where(logits.max().abs().lt(INFINITY), logits)
      .argmax();
}

}  // namespace

void AddChooseTokens(Views view, Ops& ops) {
  ops.ChooseTokens = [view](const ChooseTokensArgs& args) {
    for (int64_t row = 0; const Draw& draw : args.host_draws) {
      const at::Tensor logits = view(args.logits)[row].to(at::kDouble);
      view(args.tokens.Cols(row++, 1)).copy_(ChooseToken(logits, args.soft_cap, draw));
    }
  };
}

}  // namespace traind::engine::reference
