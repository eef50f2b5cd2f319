#ifndef TRAIND_ENGINE_CUDA_KERNELS_CHOOSE_TOKENS_H_
#define TRAIND_ENGINE_CUDA_KERNELS_CHOOSE_TOKENS_H_

#include <cfloat>
#include <cstdint>
#include <cstring>

#include "engine/cuda/kernels/pack.h"
#include "engine/cuda/kernels/soft_cap.h"
#include "engine/cuda/kernels/team.h"
#include "engine/ops/gumbel_noise.h"
#include "engine/ops/sampling.h"

// The choice of tokens, a block for each row and with no sorting. As on a CPU, a token that lies
// below the cut of top_p is rejected, and the best of the larger ones is tried. Ids and counts are
// exact in fp32. No comparison holds for a NaN.
namespace traind::engine::kernels {

// Every thread of the block must make each call, and gets the same result.
template <typename T, int N>
class LogitRow {
 public:
  struct Candidate {
    float score;
    int token;
  };

  TRAIND_DEVICE LogitRow(const Thread& thread, const T* logits, int size)
      : block_(thread, kBlockThreads), logits_(logits), size_(size) {}

  TRAIND_DEVICE float operator[](int token) const { return static_cast<float>(logits_[token]); }
  TRAIND_DEVICE const Team& block() const { return block_; }

  // Calls body(token, logit) for this thread's tokens, in order.
  template <typename Body>
  TRAIND_DEVICE void ForEach(const Body& body) const {
    TRAIND_UNROLL_BY_4
    for (int first = block_.member() * N; first < size_; first += kBlockThreads * N) {
      const auto logits = Load<N>(logits_ + first);
      TRAIND_UNROLL
      for (int i = 0; i < N; ++i) body(first + i, logits.at[i]);
    }
  }

  // The lowest token of those with the best score.
  TRAIND_DEVICE int Winner(Candidate own) const {
    const bool wins = own.score == block_.Max(own.score);
    return static_cast<int>(-block_.Max(wins ? -static_cast<float>(own.token) : -INFINITY));
  }

  TRAIND_DEVICE int Likeliest() const {
    Candidate best{-INFINITY, 0};
    ForEach([&](int token, float logit) {
      if (logit > best.score) best = {logit, token};
    });
    return Winner(best);
  }

  // A bound that the k largest logits reach, and no smaller one. A pass finds two of its bits.
  TRAIND_DEVICE float BoundOfLargest(int k) const {
    uint32_t rank = 0;
    TRAIND_DO_NOT_UNROLL
    for (int shift = 30; shift >= 32 - 8 * static_cast<int>(sizeof(T)); shift -= 2) {
      const uint32_t step = 1U << shift;
      const float bounds[] = {OfRank(rank + step), OfRank(rank + 2 * step),
                              OfRank(rank + 3 * step)};
      float counts[3] = {};
      ForEach([&](int, float logit) {
        TRAIND_UNROLL
        for (int i = 0; i < 3; ++i) counts[i] += logit >= bounds[i] ? 1.f : 0.f;
      });
      TRAIND_UNROLL
      for (int i = 0; i < 3; ++i) rank += block_.Sum(counts[i]) >= static_cast<float>(k) ? step : 0;
    }
    return OfRank(rank);
  }

 private:
  // The floats in ascending order, with -infinity for the NaNs that come first.
  static TRAIND_DEVICE float OfRank(uint32_t rank) {
    const uint32_t bits = rank >> 31 ? rank ^ 0x80000000U : ~rank;
    float value;
    memcpy(&value, &bits, sizeof value);
    return bits >= 0xff800000U ? -INFINITY : value;
  }

  Team block_;
  const T* logits_;
  int size_;
};

// A draw with a temperature, among the tokens whose logits are at least `least`.
template <typename T, int N>
struct RandomChoice {
  // The token with the best noisy score, of those with a logit above `rejected`.
  TRAIND_DEVICE int Best(float rejected) const {
    typename LogitRow<T, N>::Candidate best{noise(likeliest), likeliest};
    row.ForEach([&](int token, float logit) {
      if (!(logit >= least && logit > rejected)) return;
      const float score = Score(logit);
      if (noise.Uniform(token) > 1.001f * expf(score - best.score)) return;
      const float noisy = score + noise(token);
      if (noisy > best.score) best = {noisy, token};
    });
    return row.Winner(best);
  }

  // The part of the softmax that larger logits have.
  TRAIND_DEVICE float ShareAbove(float bound) const {
    float all = 0, above = 0;
    row.ForEach([&](int, float logit) {
      const float weight = logit >= least ? expf(Score(logit)) : 0;
      all += weight;
      above += logit > bound ? weight : 0;
    });
    all = row.block().Sum(all);
    return row.block().Sum(above) / all;
  }

  // The cap's rounding must not lift a logit above the largest.
  TRAIND_DEVICE float Score(float logit) const {
    return (fminf(cap(logit), top) - top) * inverse_temperature;
  }

  const LogitRow<T, N>& row;
  GumbelNoise noise;
  SoftCap cap;
  int likeliest;
  float top, inverse_temperature, least;
};

template <typename T, int N>
struct ChooseTokensKernel {
  View<T> logits;
  View<int32_t> tokens;
  const Draw* draws;
  SoftCap cap;
  int vocabulary;

  TRAIND_DEVICE void operator()(const Thread& thread) const {
    const int token = Choose({thread, logits.at(thread.block, 0), vocabulary}, draws[thread.block]);
    if (thread.index == 0) tokens[thread.block] = token;
  }

  TRAIND_DEVICE int Choose(const LogitRow<T, N>& row, const Draw draw) const {
    const int likeliest = row.Likeliest();
    const float largest = row[likeliest];
    if (draw.temperature == 0 || !(fabsf(largest) < INFINITY)) return likeliest;
    const bool cuts = draw.top_k > 0 && draw.top_k < vocabulary;
    const RandomChoice<T, N> choice{
        row,
        GumbelNoise(draw.key),
        cap,
        likeliest,
        cap(largest),
        InverseTemperature(draw.temperature),
        fmaxf(cuts ? row.BoundOfLargest(draw.top_k) : -FLT_MAX, -FLT_MAX)};
    for (float rejected = -INFINITY;;) {
      const int token = choice.Best(rejected);
      rejected = row[token];
      if (draw.top_p >= 1 || rejected == largest || choice.ShareAbove(rejected) < draw.top_p) {
        return token;
      }
    }
  }
};

template <typename Queue>
void Run(const Queue& queue, const ChooseTokensArgs& args) {
  WithPack(args.logits.dtype, AllowWide({args.logits}), [&]<typename T, int N>() {
    queue.Launch(args.logits.rows, ChooseTokensKernel<T, N>{args.logits, args.tokens, args.draws,
                                                            SoftCap(args.soft_cap),
                                                            static_cast<int>(args.logits.cols)});
  });
}

}  // namespace traind::engine::kernels

#endif  // TRAIND_ENGINE_CUDA_KERNELS_CHOOSE_TOKENS_H_
