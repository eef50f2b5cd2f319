// DoRA's ops, each in one pass over memory.

#include <algorithm>
#include <cmath>

#include "common/bytes.h"
#include "engine/ops/cpu/cpu_ops.h"
#include "engine/ops/dora.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "engine/ops/cpu/dora.cc"
#include <hwy/foreach_target.h>

#include "engine/ops/cpu/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace traind::engine::cpu::HWY_NAMESPACE {
namespace {

// A task's sums and gains stay in the first-level cache.
constexpr int64_t kStripCols = 1024;

void SquareRows(ThreadPool& pool, const Matrix& weight, float* squares) {
  pool.ForRows(weight.rows, weight.cols,
               [&](int64_t first, int64_t end, Scratch& scratch) HWY_ATTR {
                 float* wide = scratch.Floats(weight.cols);
                 for (int64_t row = first; row < end; ++row) {
                   ReadRow(weight, row, wide);
                   squares[row] = Dot(wide, wide, weight.cols);
                 }
               });
}

// For a group of rows, and a strip of columns.
void BackwardThroughStrip(const Matrix& x, const Matrix& grad_out, const float* gains,
                          float* sums) {
  std::fill_n(sums, x.cols, 0.f);
  for (int64_t row = 0; row < x.rows; ++row) {
    float* values = x.row<float>(row);
    const float* grads = grad_out.row<float>(row);
    ForLanes(x.cols, [&](auto at) HWY_ATTR {
      const Floats grad = at.Load(grads);
      at.Store(hn::MulAdd(grad, at.Load(values), at.Load(sums)), sums);
      at.Store(hn::Mul(grad, at.Load(gains)), values);
    });
  }
}

}  // namespace

void RowGains(ThreadPool& pool, const RowGainsArgs& args) {
  float* squares = args.base_squares.row<float>(0);
  if (args.weight.present()) SquareRows(pool, args.weight, squares);
  ForEachRow(pool, args.b, [&](int64_t row) HWY_ATTR {
    float added = 0;
    for (int64_t k = 0; k < args.b.cols; ++k) {
      added += args.products.row<float>(k)[row] * args.b.row<float>(row)[k];
    }
    const float norm = std::sqrt(std::max(squares[row] + 2 * args.scale * added, 0.f));
    args.norms.row<float>(0)[row] = norm;
    args.gains.row<float>(0)[row] = norm == 0 ? 1 : args.magnitudes.row<float>(0)[row] / norm;
  });
}

void ScaleColumns(ThreadPool& pool, const ScaleColumnsArgs& args) {
  const int64_t cols = args.x.cols;
  float *factors = pool.shared().Floats(2 * cols), *bias = factors + cols;
  const float* gains = args.gains.row<float>(0);
  ForLanes(cols, [&](auto at) HWY_ATTR {
    at.Store(hn::Add(gains ? at.Load(gains) : Splat(1), Splat(args.offset)), factors);
    at.Store(Splat(0), bias);
  });
  if (args.bias.present()) ReadRow(args.bias, 0, bias);
  ForEachRow(pool, args.x, [&](int64_t row) HWY_ATTR {
    const float* x = args.x.row<float>(row);
    const float* addend = args.addend.present() ? args.addend.row<float>(row) : nullptr;
    float* out = args.out.row<float>(row);
    ForLanes(cols, [&](auto at) HWY_ATTR {
      const Floats value = hn::MulAdd(at.Load(x), at.Load(factors), at.Load(bias));
      at.Store(addend ? hn::Add(value, at.Load(addend)) : value, out);
    });
  });
}

void ScaleColumnsBackward(ThreadPool& pool, const ScaleColumnsBackwardArgs& args) {
  const int64_t size = args.GroupSize(), groups = args.Groups(), cols = args.x.cols;
  const int64_t strips = CeilDiv(cols, kStripCols);
  pool.Run(groups * strips, [&](int64_t task, Scratch&) HWY_ATTR {
    const int64_t group = task / strips, row = group * size, col = task % strips * kStripCols;
    const auto cut = [&](const Matrix& all) {
      return all.Rows(row, std::min(size, all.rows - row))
          .Cols(col, std::min(kStripCols, cols - col));
    };
    BackwardThroughStrip(cut(args.x), cut(args.grad_out), args.gains.row<float>(0) + col,
                         args.partial_sums.row<float>(group) + col);
  });
  float* grads = args.grad_magnitudes.row<float>(0);
  ForLanes(cols, [&](auto at) HWY_ATTR {
    Floats sum = Splat(0);
    for (int64_t group = 0; group < groups; ++group) {
      sum = hn::Add(sum, at.Load(args.partial_sums.row<float>(group)));
    }
    const Floats norm = at.Load(args.norms.row<float>(0));
    const Floats grad = hn::IfThenZeroElse(hn::Eq(norm, Splat(0)), hn::Div(sum, norm));
    at.Store(hn::Add(at.Load(grads), grad), grads);
  });
}

}  // namespace traind::engine::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace traind::engine::cpu {

HWY_EXPORT(RowGains);
HWY_EXPORT(ScaleColumns);
HWY_EXPORT(ScaleColumnsBackward);

void AddDora(ThreadPool& pool, Ops& ops) {
  ops.RowGains = std::bind_front(HWY_DYNAMIC_POINTER(RowGains), std::ref(pool));
  ops.ScaleColumns = std::bind_front(HWY_DYNAMIC_POINTER(ScaleColumns), std::ref(pool));
  ops.ScaleColumnsBackward =
      std::bind_front(HWY_DYNAMIC_POINTER(ScaleColumnsBackward), std::ref(pool));
}

}  // namespace traind::engine::cpu
#endif
