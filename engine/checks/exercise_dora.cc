// DoRA's ops, with norms of 0 too, and widths that no vector divides.

#include <vector>

#include "engine/checks/exercise.h"
#include "engine/ops/dora.h"

namespace traind::engine {
namespace {

Matrix AroundOne(Exercise& run, int64_t cols) { return run.Dense(1, cols, 0.5f, 1); }
Matrix ZerosOf(Exercise& run, int64_t cols) { return run.Dense(1, cols, 0); }

}  // namespace

void ExerciseRowGains(Exercise& run) {
  run.tolerance = kF32Tolerance;
  const auto exercise = [&](const Matrix& weight, const Matrix& base_squares, float spread) {
    const int64_t out = base_squares.cols, r = run.shapes.r;
    run.ops.RowGains({weight, base_squares, run.Dense(r, out, spread / static_cast<float>(r)),
                      run.Adapter(out, r), 0.7f, AroundOne(run, out), run.Dense(1, out),
                      run.Dense(1, out)});
  };
  const int64_t out = run.shapes.intermediate;
  exercise(run.Random(run.shapes.weight_dtype, out, run.shapes.hidden, 0.5f, 1), run.Dense(1, out),
           0.1f);
  exercise({}, run.Dense(1, out + 1, 1, 3), 1);
  exercise({}, ZerosOf(run, 3), 0);
}

void ExerciseScaleColumns(Exercise& run) {
  for (const int64_t cols : {run.shapes.hidden, int64_t{11}}) {
    const Matrix sum = run.Rows(cols);
    run.ops.ScaleColumns({run.Rows(cols), AroundOne(run, cols), 0, run.Weight(1, cols),
                          run.Rows(cols), run.Rows(cols)});
    run.ops.ScaleColumns({run.Rows(cols), AroundOne(run, cols), -1, {}, sum, sum});
  }
  run.ops.ScaleColumns({.x = run.Rows(5), .out = run.Dense(run.tokens, 5)});
}

void ExerciseScaleColumnsBackward(Exercise& run) {
  const auto exercise = [&](const Matrix& norms, int64_t sums) {
    const int64_t cols = norms.cols;
    run.ops.ScaleColumnsBackward({run.Rows(cols), run.Rows(cols), AroundOne(run, cols), norms,
                                  run.Dense(1, cols), run.Stale(DType::kF32, sums, cols)});
  };
  exercise(AroundOne(run, run.shapes.hidden), 16);
  exercise(AroundOne(run, 11), run.tokens + 1);
  exercise(ZerosOf(run, 3), 1);
}

}  // namespace traind::engine
