#ifndef TRAIND_ENGINE_CUDA_KERNELS_DORA_H_
#define TRAIND_ENGINE_CUDA_KERNELS_DORA_H_

#include <cmath>
#include <cstdint>

#include "engine/cuda/kernels/pack.h"
#include "engine/cuda/kernels/team.h"
#include "engine/ops/dora.h"

namespace traind::engine::kernels {

// A team for each row.
template <typename T, int N>
struct RowSquaresKernel {
  View<T> weight;
  View<float> squares;
  int64_t rows, cols;
  int team_size;

  TRAIND_DEVICE void operator()(const Thread& thread) const {
    const Team team(thread, team_size);
    const int64_t row = team.id();
    float sum = 0;
    for (int64_t col = team.member() * N; row < rows && col < cols; col += team_size * N) {
      sum += SumOfSquares(Load<N>(weight.at(row, col)));
    }
    sum = team.Sum(sum);
    if (row < rows && team.member() == 0) squares[row] = sum;
  }
};

template <typename T>
struct GainOfRow {
  View<T> b;
  View<float> base_squares, products, magnitudes, norms, gains;
  int64_t r;
  float scale;

  TRAIND_DEVICE void operator()(int64_t row, int64_t /*col*/) const {
    float added = 0;
    for (int64_t k = 0; k < r; ++k)
      added += *products.at(k, row) * static_cast<float>(*b.at(row, k));
    // Unlike fmaxf, this keeps a NaN.
    const float squares = base_squares[row] + 2 * scale * added;
    const float norm = squares < 0 ? 0 : sqrtf(squares);
    norms[row] = norm;
    gains[row] = norm == 0 ? 1 : magnitudes[row] / norm;
  }
};

template <typename T, typename Out, int N>
struct ScaleColumnsOfPack {
  View<T> x, bias;
  View<float> gains;
  View<Out> addend, out;
  float offset;

  TRAIND_DEVICE void operator()(int64_t row, int64_t col) const {
    auto values = Load<N>(x.at(row, col));
    const auto factors = gains.present() ? Load<N>(&gains[col]) : Repeat<N>(1);
    TRAIND_UNROLL
    for (int i = 0; i < N; ++i) values.at[i] *= factors.at[i] + offset;
    if (bias.present()) Add(Load<N>(&bias[col]), values);
    if (addend.present()) Add(Load<N>(addend.at(row, col)), values);
    Store(values, out.at(row, col));
  }
};

// Goes down a group's rows, so that neighbouring threads read neighbouring packs.
template <typename T, int N>
struct ScaleColumnsOfGroup {
  View<T> x, grad_out;
  View<float> gains, partial_sums;
  int64_t rows, group_size;

  TRAIND_DEVICE void operator()(int64_t group, int64_t col) const {
    const auto factors = Load<N>(&gains[col]);
    const int64_t first = group * group_size;
    const int64_t end = first + group_size < rows ? first + group_size : rows;
    Pack<float, N> sums{};
    for (int64_t row = first; row < end; ++row) {
      const auto values = Load<N>(x.at(row, col));
      auto grads = Load<N>(grad_out.at(row, col));
      TRAIND_UNROLL
      for (int i = 0; i < N; ++i) {
        sums.at[i] += grads.at[i] * values.at[i];
        grads.at[i] *= factors.at[i];
      }
      Store(grads, x.at(row, col));
    }
    Store(sums, partial_sums.at(group, col));
  }
};

struct AddToMagnitudeGradient {
  View<float> partial_sums, norms, grads;
  int64_t groups;

  TRAIND_DEVICE void operator()(int64_t /*row*/, int64_t col) const {
    float sum = 0;
    TRAIND_UNROLL_BY_4
    for (int64_t group = 0; group < groups; ++group) sum += *partial_sums.at(group, col);
    if (norms[col] != 0) grads[col] += sum / norms[col];
  }
};

template <typename Queue>
void Run(const Queue& queue, const RowGainsArgs& args) {
  if (const Matrix& weight = args.weight; weight.present()) {
    WithPack(weight.dtype, AllowWide({weight}), [&]<typename T, int N>() {
      const int team_size = TeamSizeFor(weight.cols / N);
      queue.Launch(
          BlocksFor(weight.rows * team_size),
          RowSquaresKernel<T, N>{weight, args.base_squares, weight.rows, weight.cols, team_size});
    });
  }
  WithType(args.b.dtype, [&]<typename T>() {
    ForEachPack<1>(queue, args.b.rows, 1,
                   GainOfRow<T>{args.b, args.base_squares, args.products, args.magnitudes,
                                args.norms, args.gains, args.b.cols, args.scale});
  });
}

template <typename T, typename Out, int N, typename Queue>
void RunScaleColumns(const Queue& queue, const ScaleColumnsArgs& args) {
  ForEachPack<N>(queue, args.x.rows, args.x.cols,
                 ScaleColumnsOfPack<T, Out, N>{args.x, args.bias, args.gains, args.addend, args.out,
                                               args.offset});
}

template <typename Queue>
void Run(const Queue& queue, const ScaleColumnsArgs& args) {
  // Only a router's logits are wider than the activations.
  if (args.out.dtype != args.x.dtype) return RunScaleColumns<__nv_bfloat16, float, 1>(queue, args);
  const bool wide = AllowWide({args.x, args.gains, args.bias, args.addend, args.out});
  WithPack(args.x.dtype, wide, [&]<typename T, int N>() { RunScaleColumns<T, T, N>(queue, args); });
}

template <typename Queue>
void Run(const Queue& queue, const ScaleColumnsBackwardArgs& args) {
  const bool wide = AllowWide({args.x, args.grad_out, args.gains, args.partial_sums});
  WithPack(args.x.dtype, wide, [&]<typename T, int N>() {
    ForEachPack<N>(queue, args.Groups(), args.x.cols,
                   ScaleColumnsOfGroup<T, N>{args.x, args.grad_out, args.gains, args.partial_sums,
                                             args.x.rows, args.GroupSize()});
  });
  ForEachPack<1>(
      queue, 1, args.x.cols,
      AddToMagnitudeGradient{args.partial_sums, args.norms, args.grad_magnitudes, args.Groups()});
}

}  // namespace traind::engine::kernels

#endif  // TRAIND_ENGINE_CUDA_KERNELS_DORA_H_
