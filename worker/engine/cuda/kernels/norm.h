#ifndef TRAIND_WORKER_ENGINE_CUDA_KERNELS_NORM_H_
#define TRAIND_WORKER_ENGINE_CUDA_KERNELS_NORM_H_

#include <cstdint>

#include "worker/engine/cuda/kernels/pack.h"
#include "worker/engine/cuda/kernels/team.h"
#include "worker/engine/ops/ops.h"

namespace traind::engine::kernels {

// Gives each group of each row to a team.
struct NormGroups {
  int64_t rows;
  int64_t per_row;
  int width;
  int team_size;

  NormGroups(const Matrix& x, const Matrix& weight, int pack)
      : rows(x.rows),
        per_row(x.cols / weight.cols),
        width(static_cast<int>(weight.cols)),
        team_size(TeamSizeFor(width / pack)) {}

  int64_t blocks() const { return BlocksFor(rows * per_row * team_size); }

  struct Group {
    int64_t row;
    int64_t first_col;
    // 0 for a team past the last row.
    int width;
  };

  TRAIND_DEVICE Group Of(const Team& team) const {
    const int64_t row = team.id() / per_row;
    return {row, (team.id() - row * per_row) * width, row < rows ? width : 0};
  }
};

template <typename T, int N>
struct NormKernel {
  NormGroups groups;
  View<T> x, weight, out;
  float epsilon;

  TRAIND_DEVICE void operator()(const Thread& thread) const {
    const Team team(thread, groups.team_size);
    const auto [row, first_col, width] = groups.Of(team);
    float squares = 0;
    for (int col = team.member() * N; col < width; col += groups.team_size * N) {
      squares += SumOfSquares(Load<N>(x.at(row, first_col + col)));
    }
    const float scale = 1 / sqrtf(team.Sum(squares) / groups.width + epsilon);
    for (int col = team.member() * N; col < width; col += groups.team_size * N) {
      auto values = Load<N>(x.at(row, first_col + col));
      const auto weights = Load<N>(weight.at(0, col));
      TRAIND_UNROLL
      for (int i = 0; i < N; ++i) values.at[i] = values.at[i] * scale * weights.at[i];
      Store(values, out.at(row, first_col + col));
    }
  }
};

// With g = grad_out · weight and s the forward scale: grad_x = s · (g - x · s² · mean(g · x)).
template <typename T, int N>
struct NormBackwardKernel {
  NormGroups groups;
  View<T> x, weight, grad_out, addend, grad_x;
  float epsilon;

  TRAIND_DEVICE Pack<float, N> WeightedGrad(int64_t row, int64_t first_col, int col) const {
    auto grads = Load<N>(grad_out.at(row, first_col + col));
    const auto weights = Load<N>(weight.at(0, col));
    TRAIND_UNROLL
    for (int i = 0; i < N; ++i) grads.at[i] *= weights.at[i];
    return grads;
  }

  TRAIND_DEVICE void operator()(const Thread& thread) const {
    const Team team(thread, groups.team_size);
    const auto [row, first_col, width] = groups.Of(team);
    float squares = 0;
    float dot = 0;
    for (int col = team.member() * N; col < width; col += groups.team_size * N) {
      const auto values = Load<N>(x.at(row, first_col + col));
      const auto grads = WeightedGrad(row, first_col, col);
      squares += SumOfSquares(values);
      TRAIND_UNROLL
      for (int i = 0; i < N; ++i) dot += grads.at[i] * values.at[i];
    }
    const float scale = 1 / sqrtf(team.Sum(squares) / groups.width + epsilon);
    const float along_x = team.Sum(dot) / groups.width * scale * scale;
    for (int col = team.member() * N; col < width; col += groups.team_size * N) {
      const auto values = Load<N>(x.at(row, first_col + col));
      const auto grads = WeightedGrad(row, first_col, col);
      auto sums = addend.present() ? Load<N>(addend.at(row, first_col + col)) : Pack<float, N>{};
      TRAIND_UNROLL
      for (int i = 0; i < N; ++i) sums.at[i] += scale * (grads.at[i] - values.at[i] * along_x);
      Store(sums, grad_x.at(row, first_col + col));
    }
  }
};

template <typename Queue>
void Run(const Queue& queue, const NormArgs& args) {
  WithPack(args.x.dtype, AllowWide({args.x, args.weight, args.out}), [&]<typename T, int N>() {
    const NormGroups groups(args.x, args.weight, N);
    queue.Launch(groups.blocks(),
                 NormKernel<T, N>{groups, args.x, args.weight, args.out, args.epsilon});
  });
}

template <typename Queue>
void Run(const Queue& queue, const NormBackwardArgs& args) {
  const bool wide = AllowWide({args.x, args.weight, args.grad_out, args.addend, args.grad_x});
  WithPack(args.x.dtype, wide, [&]<typename T, int N>() {
    const NormGroups groups(args.x, args.weight, N);
    queue.Launch(groups.blocks(),
                 NormBackwardKernel<T, N>{groups, args.x, args.weight, args.grad_out, args.addend,
                                          args.grad_x, args.epsilon});
  });
}

}  // namespace traind::engine::kernels

#endif  // TRAIND_WORKER_ENGINE_CUDA_KERNELS_NORM_H_
