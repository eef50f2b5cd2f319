#ifndef TRAIND_ENGINE_CUDA_KERNELS_OPTIMIZER_H_
#define TRAIND_ENGINE_CUDA_KERNELS_OPTIMIZER_H_

#include <algorithm>
#include <cmath>
#include <cstdint>

#include "engine/cuda/kernels/pack.h"
#include "engine/cuda/kernels/team.h"
#include "engine/ops/ops.h"

// Each op is one launch with a block for each segment, so no sum crosses blocks.
namespace traind::engine::kernels {

template <int N>
struct SquaredNormsKernel {
  View<float> flat, out;
  const Segment* segments;

  TRAIND_DEVICE void operator()(const Thread& thread) const {
    const Segment segment = segments[thread.block];
    float squares = 0;
    for (int64_t i = thread.index * N; i < segment.size; i += kBlockThreads * N) {
      squares += SumOfSquares(Load<N>(&flat[segment.offset + i]));
    }
    squares = Team(thread, kBlockThreads).Sum(squares);
    if (thread.index == 0) out[thread.block] = squares;
  }
};

// What is the same for every element of a segment.
struct AdamWFactors {
  float decay;
  float step_size;
  float second_correction;
};

// The step's factors in double precision, before a segment scales its rate.
struct AdamWStep {
  double shrink, step_size, second_correction;
  // 1 - β1; β2 and 1 - β2.
  float first_gain, second_decay, second_gain;
  float epsilon;

  explicit AdamWStep(const AdamWArgs& args)
      : shrink(double{args.learning_rate} * args.weight_decay),
        step_size(args.learning_rate / (1 - std::pow(args.adam.beta1, args.step))),
        second_correction(1 / std::sqrt(1 - std::pow(args.adam.beta2, args.step))),
        first_gain(static_cast<float>(1 - args.adam.beta1)),
        second_decay(static_cast<float>(args.adam.beta2)),
        second_gain(static_cast<float>(1 - args.adam.beta2)),
        epsilon(static_cast<float>(args.adam.epsilon)) {}

  TRAIND_DEVICE AdamWFactors For(const Segment& segment) const {
    return {static_cast<float>(1 - shrink * segment.rate_scale),
            static_cast<float>(step_size * segment.rate_scale),
            static_cast<float>(second_correction)};
  }
};

template <int N>
struct AdamWKernel {
  View<float> values, grads, first_moments, second_moments, grad_squares, delta_squares;
  const Segment* segments;
  int64_t segment_count;
  float max_grad_norm;
  AdamWStep step;

  TRAIND_DEVICE void operator()(const Thread& thread) const {
    const Team block(thread, kBlockThreads);
    float total = 0;
    for (int64_t i = thread.index; i < segment_count; i += kBlockThreads) total += grad_squares[i];
    const float norm = sqrtf(block.Sum(total));
    if (!(norm < INFINITY)) return;
    const float clip =
        max_grad_norm > 0 ? fminf(1, max_grad_norm / (norm + static_cast<float>(kClipEpsilon))) : 1;

    const Segment segment = segments[thread.block];
    const AdamWFactors factors = step.For(segment);
    float squares = 0;
    for (int64_t i = thread.index * N; i < segment.size; i += kBlockThreads * N) {
      squares += Update(segment.offset + i, clip, factors);
    }
    squares = block.Sum(squares);
    if (thread.index == 0) delta_squares[thread.block] = squares;
  }

  // Gives the sum of the squares of the pack's changes.
  TRAIND_DEVICE float Update(int64_t offset, float clip, const AdamWFactors& factors) const {
    const auto unclipped = Load<N>(&grads[offset]);
    auto weights = Load<N>(&values[offset]);
    auto firsts = Load<N>(&first_moments[offset]);
    auto seconds = Load<N>(&second_moments[offset]);
    Pack<float, N> changes;
    TRAIND_UNROLL
    for (int i = 0; i < N; ++i) {
      const float grad = unclipped.at[i] * clip;
      firsts.at[i] += (grad - firsts.at[i]) * step.first_gain;
      seconds.at[i] = seconds.at[i] * step.second_decay + grad * grad * step.second_gain;
      const float spread = sqrtf(seconds.at[i]) * factors.second_correction + step.epsilon;
      const float before = weights.at[i];
      weights.at[i] = before * factors.decay - factors.step_size * (firsts.at[i] / spread);
      changes.at[i] = weights.at[i] - before;
    }
    Store(weights, &values[offset]);
    Store(firsts, &first_moments[offset]);
    Store(seconds, &second_moments[offset]);
    Store(Pack<float, N>{}, &grads[offset]);
    return SumOfSquares(changes);
  }
};

inline bool AllowWide(const Segments& segments) {
  return std::ranges::all_of(segments.host, [](const Segment& segment) {
    return segment.offset % kWide == 0 && segment.size % kWide == 0;
  });
}

template <typename Queue>
void Run(const Queue& queue, const SquaredNormsArgs& args) {
  const bool wide = AllowWide(args.segments) && AllowWide({args.flat});
  WithPack(DType::kF32, wide, [&]<typename, int N>() {
    queue.Launch(std::ssize(args.segments.host),
                 SquaredNormsKernel<N>{args.flat, args.out, args.segments.device});
  });
}

template <typename Queue>
void Run(const Queue& queue, const AdamWArgs& args) {
  const int64_t count = std::ssize(args.segments.host);
  const bool wide = AllowWide(args.segments) &&
                    AllowWide({args.values, args.grads, args.first_moments, args.second_moments});
  WithPack(DType::kF32, wide, [&]<typename, int N>() {
    queue.Launch(count,
                 AdamWKernel<N>{args.values, args.grads, args.first_moments, args.second_moments,
                                args.grad_squares, args.delta_squares, args.segments.device, count,
                                args.max_grad_norm, AdamWStep(args)});
  });
}

}  // namespace traind::engine::kernels

#endif  // TRAIND_ENGINE_CUDA_KERNELS_OPTIMIZER_H_
