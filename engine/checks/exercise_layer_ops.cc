// Products, norms, RoPE, sums, dropout and copies.

#include <bit>
#include <vector>

#include "common/random.h"
#include "engine/checks/exercise.h"

namespace traind::engine {
namespace {

constexpr float kNormEpsilon = 1e-2f;
// Of a norm's inputs, which a layer norm must take off.
constexpr float kMean = 0.5f;

Matrix Queries(Exercise& run) { return run.Rows(run.shapes.heads * run.shapes.head_dim); }

// Of rows that are several groups: heads, and the layers' own embeddings.
std::vector<NormArgs> GroupedNorms(Exercise& run) {
  const TwinForms& forms = run.shapes.forms;
  const int64_t head_dim = run.shapes.head_dim, input = forms.layer_input;
  std::vector<NormArgs> norms = {{Queries(run), run.Weight(1, head_dim), kNormEpsilon, Queries(run),
                                  forms.norm_weight_offset}};
  if (forms.weightless_norm) {
    norms.push_back({Queries(run), Matrix::Dense(nullptr, run.shapes.weight_dtype, 1, head_dim),
                     kNormEpsilon, Queries(run), /*weight_offset=*/1});
  }
  if (input > 0) {
    const Matrix sum = run.Rows(3 * input);
    norms.push_back({run.Rows(3 * input), run.Weight(1, input), kNormEpsilon, sum,
                     forms.norm_weight_offset, sum});
  }
  return norms;
}

std::vector<NormArgs> Norms(Exercise& run) {
  std::vector<NormArgs> norms = GroupedNorms(run);
  const Matrix sum = run.Rows(run.shapes.hidden);
  norms.push_back({run.Rows(run.shapes.hidden, 1, kMean), run.Weight(1, run.shapes.hidden),
                   kNormEpsilon, sum, run.shapes.forms.norm_weight_offset, sum});
  return norms;
}

std::vector<NormBackwardArgs> NormsBackward(Exercise& run) {
  const Matrix sum = run.Rows(run.shapes.hidden);
  std::vector<NormBackwardArgs> norms = {
      {run.Rows(run.shapes.hidden, 1, kMean), run.Weight(1, run.shapes.hidden), kNormEpsilon,
       run.Rows(run.shapes.hidden, 1, kMean), sum, sum, run.shapes.forms.norm_weight_offset}};
  for (const NormArgs& args : GroupedNorms(run)) {
    norms.push_back(
        {args.x, args.weight, args.epsilon, args.out, {}, args.out, args.weight_offset});
  }
  return norms;
}

// Products with one column, and with an inner size of 1; and a router's, with its bias.
void MultiplyForExperts(Exercise& run) {
  const int64_t hidden = run.shapes.hidden, experts = run.shapes.forms.experts;
  const Matrix x = run.Rows(hidden), weight = run.Weight(1, hidden), sums = run.Column(DType::kF32);
  run.ops.Multiply({.main = {x, weight.Transposed()}, .out = run.Column(x.dtype)});
  run.ops.Multiply({.main = {x, weight.Transposed()}, .addend = sums, .out = sums});
  for (const Matrix& total : {run.Rows(hidden), run.Dense(run.tokens, hidden)}) {
    run.ops.Multiply({.main = {run.Column(x.dtype), weight}, .addend = total, .out = total});
  }
  run.ops.Multiply({.main = {x, run.Weight(experts, hidden).Transposed()},
                    .bias = run.Weight(1, experts),
                    .out = run.Dense(run.tokens, experts)});
}

}  // namespace

void ExerciseMultiply(Exercise& run) {
  run.AllowRoundedProducts();
  const int64_t in = run.shapes.hidden, out = run.shapes.intermediate, r = run.shapes.r,
                half = out / 2;
  const Matrix x = run.Rows(in), weight = run.Weight(out, in), grad = run.Rows(out),
               reduced = run.Rows(2 * r);
  const Matrix a = run.Adapter(2 * r, in), b = run.Adapter(out, r);
  const LowRankTerm halves[] = {
      {{reduced.Cols(0, r), b.Top(half).Transposed()}, 0},
      {{reduced.Cols(r, r), b.Rows(half, out - half).Transposed()}, half}};
  const LowRankTerm whole[] = {{{reduced, a}, 0}};
  run.ops.Multiply({.main = {x, weight.Transposed()}, .low_rank = halves, .out = run.Rows(out)});
  run.ops.Multiply({.main = {x, weight.Transposed()},
                    .low_rank = std::span(halves).last(1),
                    .bias = run.Weight(1, out),
                    .addend = run.Rows(out),
                    .out = run.Rows(out)});
  run.ops.Multiply({.main = {x, a.Transposed()}, .scale = 0.5f, .out = run.Rows(2 * r)});
  run.ops.Multiply({.main = {grad, b}, .scale = 2, .out = run.Rows(2 * r).Cols(r, r)});
  run.ops.Multiply({.main = {grad, weight}, .low_rank = whole, .out = run.Rows(in)});
  for (const Factors& sum : {Factors{grad.Transposed(), reduced.Cols(r, r)},
                             Factors{reduced.Transposed(), x}, Factors{grad, weight}}) {
    const Matrix total = run.Dense(sum.left.rows, sum.right.cols);
    run.ops.Multiply({.main = sum, .addend = total, .out = total});
  }
  if (run.shapes.forms.row_factors) MultiplyForExperts(run);
  if (!run.shapes.forms.dora) return;
  const LowRankTerm squared[] = {{{run.Adapter(r, r), b.Transposed()}}};
  run.ops.Multiply(
      {.main = {a.Top(r), weight.Transposed()}, .low_rank = squared, .out = run.Dense(r, out)});
}

void ExerciseRmsNorm(Exercise& run) {
  for (const NormArgs& args : Norms(run)) run.ops.RmsNorm(args);
}

void ExerciseRmsNormBackward(Exercise& run) {
  for (const NormBackwardArgs& args : NormsBackward(run)) run.ops.RmsNormBackward(args);
}

void ExerciseLayerNorm(Exercise& run) {
  for (const NormArgs& args : Norms(run))
    run.ops.LayerNorm({args, run.Weight(1, args.weight.cols)});
}

void ExerciseLayerNormBackward(Exercise& run) {
  for (const NormBackwardArgs& args : NormsBackward(run)) run.ops.LayerNormBackward({args});
}

void ExerciseRope(Exercise& run) {
  const int64_t rotated =
      run.shapes.forms.rotated > 0 ? run.shapes.forms.rotated : run.shapes.head_dim;
  for (const bool inverse : {false, true}) {
    run.ops.Rope(
        {Queries(run), run.Spread(50), run.Dense(50, rotated), inverse, run.shapes.head_dim});
  }
}

void ExerciseAdd(Exercise& run) {
  const Matrix left = run.Rows(run.shapes.hidden), right = run.Rows(run.shapes.hidden);
  run.ops.Add({left, right, run.Rows(run.shapes.hidden)});
  run.ops.Add({left, right, left});
  run.ops.Add({left, right, right});
}

void ExerciseScale(Exercise& run) {
  const Matrix x = run.Rows(run.shapes.hidden);
  run.ops.Scale({x, run.Rows(run.shapes.hidden), 0.7f});
  run.ops.Scale({x, x, 1.5f, run.Random(run.shapes.weight_dtype, 1, 1, 0.5f, 2)});
}

void ExerciseDropout(Exercise& run) {
  const Matrix sum = run.Rows(run.shapes.hidden), keys = run.Spread(1 << 30, -(1 << 29));
  run.ops.Dropout(
      {run.Rows(run.shapes.hidden), keys, 0xfffffff0U, 0.3f, {}, run.Rows(run.shapes.hidden)});
  run.ops.Dropout({run.Rows(run.shapes.hidden), keys, 7, 0.1f, sum, sum});
}

void ExerciseCopy(Exercise& run) {
  const int64_t flat = run.shapes.r * (run.shapes.hidden + run.shapes.intermediate);
  using enum CopyArgs::Mode;
  run.ops.Copy({run.Dense(1, flat), run.Random(run.shapes.activation_dtype, 1, flat)});
  run.ops.Copy({run.Weight(20, run.shapes.hidden), run.Rows(run.shapes.hidden), kGather,
                run.Spread(40), 10, /*scale=*/1.7f});
  std::vector<int32_t> odd_rows(run.tokens);
  for (int32_t row = 0; row < run.tokens; ++row) odd_rows[row] = 2 * row + 1;
  run.ops.Copy({run.Rows(run.shapes.hidden),
                run.Random(run.shapes.activation_dtype, 2 * run.tokens, run.shapes.hidden),
                kScatter, run.Indices(odd_rows)});
  if (!run.shapes.forms.row_factors) return;
  run.ops.Copy({run.Column(DType::kF32), run.Column(run.shapes.activation_dtype)});
  run.ops.Copy({run.Column(run.shapes.activation_dtype), run.Column(DType::kF32)});
}

}  // namespace traind::engine
