// The choice of tokens, a row to each task and with no sorting. The cut of top_p is never found:
// where the best token turns out to lie below it, the best of the larger ones is tried, which takes
// about 1 + log(1 / top_p) rounds.

#include <algorithm>
#include <cmath>
#include <functional>

#include "engine/ops/cpu/cpu_ops.h"
#include "engine/ops/gumbel_noise.h"
#include "engine/ops/sampling.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "engine/ops/cpu/choose_tokens.cc"
#include <hwy/foreach_target.h>

#include "engine/ops/cpu/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace traind::engine::cpu::HWY_NAMESPACE {
namespace {

using Row = std::span<const float>;

// Calls body(first token, logits) for each vector of a row.
template <typename Body>
HWY_INLINE void ForLogits(Row row, const Body& body) {
  ForLanes(std::ssize(row),
           [&](auto at) HWY_ATTR { body(at.offset, at.Pad(at.Load(row.data()), -INFINITY)); });
}

// The first of the largest. No comparison here or below holds for a NaN.
int64_t Likeliest(Row row) {
  int64_t token = 0;
  Floats largest = Splat(-INFINITY);
  ForLogits(row, [&](int64_t first, Floats logits) HWY_ATTR {
    const auto larger = hn::Gt(logits, largest);
    if (hn::AllFalse(kFloat, larger)) return;
    largest = hn::MaxOfLanes(kFloat, hn::IfThenElse(larger, logits, largest));
    token = first + static_cast<int64_t>(hn::FindKnownFirstTrue(kFloat, hn::Eq(logits, largest)));
  });
  return token;
}

// Few logits are above the k-th largest so far, and those are gathered until there are too many.
float KthLargest(Row row, int64_t k, Scratch& scratch) {
  const int64_t room = 2 * k + 64;
  float* const gathered = scratch.Floats(room + kLanes);
  int64_t count = 0;
  float kth = -INFINITY;
  const auto select = [&] {
    std::nth_element(gathered, gathered + k - 1, gathered + count, std::greater());
    kth = gathered[k - 1];
    count = k;
  };
  ForLogits(row, [&](int64_t, Floats logits) HWY_ATTR {
    const auto larger = hn::Gt(logits, Splat(kth));
    if (hn::AllFalse(kFloat, larger)) return;
    count += static_cast<int64_t>(hn::CompressStore(logits, larger, kFloat, gathered + count));
    if (count >= room) select();
  });
  if (count >= k) select();
  return kth;
}

// A little more than the noise of the tokens from `first` on. A float's bits, read as a number, are
// a line below its logarithm.
HWY_INLINE Floats NoiseBound(GumbelNoise noise, int64_t first) {
  const auto tokens = hn::Iota(kWord, noise.offset() + static_cast<uint32_t>(first));
  const auto bits = ScrambleLanes(hn::Xor(hn::Set(kWord, noise.mask()), ScrambleLanes(tokens)));
  const hn::RebindToSigned<FloatTag> signed_word;
  const Floats half = hn::ConvertTo(kFloat, hn::BitCast(signed_word, hn::ShiftRight<1>(bits)));
  constexpr float kLn2 = 0.693147181f, kMargin = 1e-3f;
  return hn::NegMulAdd(hn::ConvertTo(kFloat, hn::BitCast(signed_word, half)),
                       Splat(kLn2 * 0x1p-23f), Splat(kLn2 * (127 + 31) + kMargin));
}

// A draw with a temperature, among the tokens whose logits are at least `least`.
class RandomChoice {
 public:
  RandomChoice(Row row, float soft_cap, const Draw& draw, int64_t likeliest, float least)
      : row_(row),
        noise_(draw.key),
        likeliest_(likeliest),
        cap_(soft_cap),
        inverse_temperature_(InverseTemperature(draw.temperature)),
        least_(std::max(least, kLowest)),
        top_(hn::GetLane(WithCap(Splat(row[likeliest])))) {}

  // The token with the best noisy score, of those with a logit above `rejected`.
  int64_t Best(float rejected) const {
    int64_t best = likeliest_;
    float best_score = noise_(static_cast<uint32_t>(best));
    ForLogits(row_, [&](int64_t first, Floats logits) HWY_ATTR {
      const auto kept = hn::And(hn::Ge(logits, Splat(least_)), hn::Gt(logits, Splat(rejected)));
      if (hn::AllFalse(kFloat, kept)) return;
      const Floats scores = Scores(logits);
      const auto may_win =
          hn::And(kept, hn::Gt(hn::Add(scores, NoiseBound(noise_, first)), Splat(best_score)));
      if (HWY_LIKELY(hn::AllFalse(kFloat, may_win))) return;
      HWY_ALIGN float lanes[kLanes];
      hn::Store(hn::IfThenElse(may_win, scores, Splat(-INFINITY)), kFloat, lanes);
      for (int64_t lane = 0; lane < kLanes; ++lane) {
        if (lanes[lane] == -INFINITY) continue;
        const float score = lanes[lane] + noise_(static_cast<uint32_t>(first + lane));
        if (score <= best_score) continue;
        best_score = score;
        best = first + lane;
      }
    });
    return best;
  }

  // The part of the softmax that larger logits have.
  float ShareAbove(float logit) const {
    Floats all = Splat(0), above = all;
    ForLogits(row_, [&](int64_t, Floats logits) HWY_ATTR {
      const auto kept = hn::Ge(logits, Splat(least_));
      if (hn::AllFalse(kFloat, kept)) return;
      const Floats weights = hn::IfThenElseZero(kept, Exp(Scores(logits)));
      all = hn::Add(all, weights);
      above = hn::Add(above, hn::IfThenElseZero(hn::Gt(logits, Splat(logit)), weights));
    });
    return hn::ReduceSum(kFloat, above) / hn::ReduceSum(kFloat, all);
  }

 private:
  HWY_INLINE Floats WithCap(Floats logits) const {
    return cap_ > 0 ? Capped(logits, cap_) : logits;
  }
  // The cap's rounding must not lift a logit above the largest.
  HWY_INLINE Floats Scores(Floats logits) const {
    return hn::Mul(hn::Sub(hn::Min(WithCap(logits), Splat(top_)), Splat(top_)),
                   Splat(inverse_temperature_));
  }

  Row row_;
  GumbelNoise noise_;
  int64_t likeliest_;
  float cap_, inverse_temperature_, least_, top_;
};

int64_t ChooseToken(Row row, float soft_cap, const Draw& draw, Scratch& scratch) {
  const int64_t likeliest = Likeliest(row);
  if (draw.temperature == 0 || !std::isfinite(row[likeliest])) return likeliest;
  const bool cuts = draw.top_k > 0 && draw.top_k < std::ssize(row);
  const RandomChoice choice(row, soft_cap, draw, likeliest,
                            cuts ? KthLargest(row, draw.top_k, scratch) : kLowest);
  int64_t token = choice.Best(-INFINITY);
  while (draw.top_p < 1 && row[token] < row[likeliest] &&
         choice.ShareAbove(row[token]) >= draw.top_p) {
    token = choice.Best(row[token]);
  }
  return token;
}

}  // namespace

void ChooseTokens(ThreadPool& pool, const ChooseTokensArgs& args) {
  pool.Run(args.logits.rows, [&](int64_t index, Scratch& scratch) {
    const Row row(args.logits.row<float>(index), args.logits.cols);
    args.tokens.row<int32_t>(0)[index] =
        static_cast<int32_t>(ChooseToken(row, args.soft_cap, args.host_draws[index], scratch));
  });
}

}  // namespace traind::engine::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace traind::engine::cpu {

HWY_EXPORT(ChooseTokens);

void AddChooseTokens(ThreadPool& pool, Ops& ops) {
  ops.ChooseTokens = std::bind_front(HWY_DYNAMIC_POINTER(ChooseTokens), std::ref(pool));
}

}  // namespace traind::engine::cpu
#endif
