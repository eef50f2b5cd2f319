#ifndef TRAIND_ENGINE_CUDA_KERNELS_STRIP_SOFTMAX_H_
#define TRAIND_ENGINE_CUDA_KERNELS_STRIP_SOFTMAX_H_

#include <cstdint>
#include <iterator>

#include "engine/cuda/kernels/pack.h"
#include "engine/cuda/kernels/soft_cap.h"
#include "engine/cuda/kernels/team.h"
#include "engine/cuda/strip_attention.h"

namespace traind::engine::kernels {

// Which of a strip's keys each of its queries sees.
struct StripMask {
  struct Seen {
    int64_t first, end;

    TRAIND_DEVICE bool Has(int64_t key) const { return key >= first && key < end; }
  };

  explicit StripMask(const StripSoftmaxArgs& args)
      : offsets(args.call.offsets),
        key_offsets(args.call.key_offsets),
        sequences(std::ssize(args.call.host_offsets) - 1),
        first_query(args.first_query),
        first_key(args.first_key),
        window(args.call.window > 0 ? args.call.window : args.call.k.rows) {}

  TRAIND_DEVICE Seen By(int64_t row) const {
    const int64_t query = first_query + row;
    int64_t low = 0, high = sequences;
    while (high - low > 1) {
      const int64_t middle = (low + high) / 2;
      (offsets[middle] <= query ? low : high) = middle;
    }
    const bool gathered = key_offsets.present();
    const int64_t start = gathered ? key_offsets[low] : offsets[low];
    const int64_t end = query + 1 + (gathered ? key_offsets[low + 1] - offsets[low + 1] : 0);
    return {(start > end - window ? start : end - window) - first_key, end - first_key};
  }

  View<int32_t> offsets, key_offsets;
  int64_t sequences, first_query, first_key, window;
};

// A team for each query. A member keeps to its own columns, so it needs no barrier between passes.
template <typename T>
struct StripSoftmaxKernel {
  StripMask mask;
  View<float> scores, log_sums, grad_weights;
  View<T> weights, grad_scores;
  int64_t queries, keys;
  float scale;
  SoftCap cap;
  int team_size;

  TRAIND_DEVICE void operator()(const Thread& thread) const {
    const Team team(thread, team_size);
    const int64_t row = team.id(), width = row < queries ? keys : 0;
    const StripMask::Seen seen = mask.By(row);
    float max = -INFINITY;
    for (int64_t key = team.member(); key < width; key += team_size) {
      float& score = *scores.at(row, key);
      score = seen.Has(key) ? cap(score * scale) : -INFINITY;
      max = fmaxf(max, score);
    }
    if (grad_weights.present()) return Backward(team, width, seen);
    Forward(team, width, team.Max(max));
  }

  TRAIND_DEVICE void Forward(const Team& team, int64_t width, float max) const {
    const int64_t row = team.id();
    float sum = 0;
    for (int64_t key = team.member(); key < width; key += team_size)
      sum += expf(*scores.at(row, key) - max);
    const float log_sum = max + logf(team.Sum(sum));
    for (int64_t key = team.member(); key < width; key += team_size) {
      *weights.at(row, key) = static_cast<T>(expf(*scores.at(row, key) - log_sum));
    }
    if (width > 0 && team.member() == 0) log_sums[row] = log_sum;
  }

  TRAIND_DEVICE void Backward(const Team& team, int64_t width, StripMask::Seen seen) const {
    const int64_t row = team.id();
    const float log_sum = width > 0 ? log_sums[row] : 0;
    float mean = 0;
    for (int64_t key = team.member(); key < width; key += team_size) {
      if (seen.Has(key)) mean += expf(*scores.at(row, key) - log_sum) * *grad_weights.at(row, key);
    }
    mean = team.Sum(mean);
    for (int64_t key = team.member(); key < width; key += team_size) {
      const float score = *scores.at(row, key), weight = expf(score - log_sum);
      const float grad = weight * (*grad_weights.at(row, key) - mean) * cap.Slope(score) * scale;
      *weights.at(row, key) = static_cast<T>(weight);
      *grad_scores.at(row, key) = static_cast<T>(seen.Has(key) ? grad : 0.f);
    }
  }
};

template <typename Queue>
void Run(const Queue& queue, const StripSoftmaxArgs& args) {
  const int64_t queries = args.scores.rows, keys = args.scores.cols;
  const int team_size = TeamSizeFor(keys / kWide);
  WithType(args.weights.dtype, [&]<typename T>() {
    queue.Launch(
        BlocksFor(queries * team_size),
        StripSoftmaxKernel<T>{StripMask(args), args.scores, args.log_sums, args.grad_weights,
                              args.weights, args.grad_scores, queries, keys, args.call.ScoreScale(),
                              SoftCap(args.call.soft_cap), team_size});
  });
}

}  // namespace traind::engine::kernels

#endif  // TRAIND_ENGINE_CUDA_KERNELS_STRIP_SOFTMAX_H_
