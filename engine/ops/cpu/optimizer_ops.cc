// The update of the adapters, and the measures of how far they moved.

#include <algorithm>
#include <cmath>
#include <numeric>

#include "engine/ops/cpu/cpu_ops.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "engine/ops/cpu/optimizer_ops.cc"
#include <hwy/foreach_target.h>

#include "engine/ops/cpu/tile-inl.h"

HWY_BEFORE_NAMESPACE();
namespace traind::engine::cpu::HWY_NAMESPACE {
namespace {

// Long sums are taken in short runs, which keeps fp32's rounding error small.
constexpr int64_t kRun = 4096;

template <typename SumOfRun>
HWY_INLINE float SumInRuns(Segment segment, const SumOfRun& sum_of_run) {
  double sum = 0;
  for (int64_t done = 0; done < segment.size; done += kRun) {
    sum += sum_of_run(segment.offset + done, std::min(kRun, segment.size - done));
  }
  return static_cast<float>(sum);
}

// gram = xᵀ·x, for a tall `x`.
void Gram(const Matrix& x, const Matrix& gram, float* memory, int64_t depth) {
  for (int64_t first = 0; first < x.rows; first += depth) {
    const Matrix part = x.Rows(first, std::min(depth, x.rows - first));
    SmallProduct<false>(GemmOperands::Of(part.Transposed(), Pack(part, memory)),
                        first == 0 ? Mode::kAssign : Mode::kAdd, gram);
  }
}

}  // namespace

void SquaredNorms(ThreadPool& pool, const SquaredNormsArgs& args) {
  const float* flat = args.flat.row<float>(0);
  pool.Run(std::ssize(args.segments.host), [&](int64_t index, Scratch&) HWY_ATTR {
    args.out.row<float>(0)[index] =
        SumInRuns(args.segments.host[index], [&](int64_t first, int64_t count) HWY_ATTR {
          return Dot(flat + first, flat + first, count);
        });
  });
}

void AdamW(ThreadPool& pool, const AdamWArgs& args) {
  const float* squares = args.grad_squares.row<float>(0);
  const double norm = std::sqrt(std::accumulate(squares, squares + args.grad_squares.cols, 0.0));
  if (!std::isfinite(norm)) return;
  const auto constant = [](double value) HWY_ATTR { return Splat(static_cast<float>(value)); };
  const auto step = static_cast<double>(args.step);
  const double clip =
      args.max_grad_norm > 0 ? std::min(1.0, args.max_grad_norm / (norm + kClipEpsilon)) : 1;
  const double first_bias = 1 - std::pow(args.adam.beta1, step);
  const double unbias = 1 / std::sqrt(1 - std::pow(args.adam.beta2, step));

  const auto update = [&](double learning_rate, int64_t first, int64_t count) HWY_ATTR {
    const double rate = learning_rate / first_bias;
    const double decay = 1 - learning_rate * args.weight_decay;
    float* values = args.values.row<float>(0) + first;
    float* grads = args.grads.row<float>(0) + first;
    float* means = args.first_moments.row<float>(0) + first;
    float* variances = args.second_moments.row<float>(0) + first;
    Floats moved = hn::Zero(kFloat);
    ForLanes(count, [&](auto at) HWY_ATTR {
      const Floats grad = hn::Mul(at.Load(grads), constant(clip));
      const Floats mean =
          hn::MulAdd(hn::Sub(grad, at.Load(means)), constant(1 - args.adam.beta1), at.Load(means));
      const Floats variance = hn::MulAdd(hn::Mul(grad, grad), constant(1 - args.adam.beta2),
                                         hn::Mul(at.Load(variances), constant(args.adam.beta2)));
      const Floats spread =
          hn::MulAdd(hn::Sqrt(variance), constant(unbias), constant(args.adam.epsilon));
      const Floats before = at.Load(values);
      const Floats after =
          hn::NegMulAdd(constant(rate), hn::Div(mean, spread), hn::Mul(before, constant(decay)));
      moved = hn::MulAdd(hn::Sub(after, before), hn::Sub(after, before), moved);
      at.Store(after, values);
      at.Store(mean, means);
      at.Store(variance, variances);
      at.Store(hn::Zero(kFloat), grads);
    });
    return hn::ReduceSum(kFloat, moved);
  };
  pool.Run(std::ssize(args.segments.host), [&](int64_t index, Scratch&) HWY_ATTR {
    const Segment segment = args.segments.host[index];
    args.delta_squares.row<float>(0)[index] =
        SumInRuns(segment, [&](int64_t first, int64_t count) HWY_ATTR {
          return update(double{args.learning_rate} * segment.rate_scale, first, count);
        });
  });
}

void ProductNorms(ThreadPool& pool, const ProductNormsArgs& args) {
  constexpr int64_t kDepth = 256;
  const int64_t r = args.r;
  pool.Run(std::ssize(args.segments.host) / 2, [&](int64_t pair, Scratch& scratch) HWY_ATTR {
    const Segment a = args.segments.host[2 * pair];
    const Segment b = args.segments.host[2 * pair + 1];
    float* values = args.values.row<float>(0);
    // The columns past r come out as zeros.
    const int64_t width = RoundUp(r, kLanes);
    float* memory = scratch.Floats(Packed::Floats(kDepth, r) + 2 * r * width);
    const Matrix grams =
        Matrix::Dense(memory + Packed::Floats(kDepth, r), DType::kF32, 2 * r, width);
    const int64_t all = a.stacked * r;
    const Matrix all_a = Matrix::Dense(values + a.offset, DType::kF32, all, a.size / all);
    const Matrix all_b = Matrix::Dense(values + b.offset, DType::kF32, b.size / all, all);
    float sum = 0;
    for (int64_t first = 0; first < all; first += r) {
      Gram(all_a.Rows(first, r).Transposed(), grams.Top(r), memory, kDepth);
      Gram(all_b.Cols(first, r), grams.Rows(r, r), memory, kDepth);
      sum += Dot(grams.row<float>(0), grams.row<float>(r), r * width);
    }
    args.out.row<float>(0)[pair] = sum;
  });
}

}  // namespace traind::engine::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace traind::engine::cpu {

HWY_EXPORT(SquaredNorms);
HWY_EXPORT(AdamW);
HWY_EXPORT(ProductNorms);

void AddOptimizerOps(ThreadPool& pool, Ops& ops) {
  ops.SquaredNorms = std::bind_front(HWY_DYNAMIC_POINTER(SquaredNorms), std::ref(pool));
  ops.AdamW = std::bind_front(HWY_DYNAMIC_POINTER(AdamW), std::ref(pool));
  ops.ProductNorms = std::bind_front(HWY_DYNAMIC_POINTER(ProductNorms), std::ref(pool));
}

}  // namespace traind::engine::cpu
#endif
