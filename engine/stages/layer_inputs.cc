// Per-layer embeddings: one stage makes them all, and one in each layer adds its own to the stream.

#include <numbers>

#include "engine/stages/branch.h"
#include "engine/stages/norm.h"
#include "engine/stages/stages.h"

namespace traind::engine {
namespace {

// The table's part and the embedding's are summed, and keep their variance.
constexpr float kSumScale = 1 / std::numbers::sqrt2_v<float>;

// Between the rows of all tokens and the stage's own, which may be the targets' alone.
void MoveOwn(const LayerInputSpec& spec, const Pass& pass, bool backward) {
  const Matrix own = pass(spec.own), all = pass(spec.all).Cols(spec.first_col, own.cols);
  CopyArgs args = backward ? CopyArgs{own, all} : CopyArgs{all, own};
  if (own.rows < all.rows) {
    args.mode = backward ? CopyArgs::Mode::kScatter : CopyArgs::Mode::kGather;
    args.indices = pass.batch.target_tokens;
  }
  pass.ops.Copy(args);
}

}  // namespace

void Forward(const LayerInputsSpec& spec, Pass& pass) {
  const Matrix out = pass(spec.output);
  for (int64_t first_id = 0; const WeightSpec& slice : spec.slices) {
    pass.ops.Copy({WeightOf(pass, slice), out, CopyArgs::Mode::kGather, pass.batch.ids, first_id,
                   spec.table_scale});
    first_id += slice.rows;
  }
  BatchLinear(pass, spec.projection).Forward(pass(spec.input), {}, pass(spec.projected));
  Normalize(pass, spec.norm, pass(spec.projected), out, out);
  pass.ops.Scale({out, out, kSumScale});
}

void Backward(const LayerInputsSpec& spec, Pass& pass) {
  const Matrix grad = pass.Gradient(spec.output), grad_input = pass(spec.grad_input);
  pass.ops.Scale({grad, grad, kSumScale});
  NormalizeBackward(pass, spec.norm, pass(spec.projected), grad, {}, grad);
  const BatchLinear projection(pass, spec.projection);
  projection.Backward(grad, pass.is_lowest ? Matrix{} : grad_input);
  projection.BackwardThroughA(pass(spec.input));
  if (pass.is_lowest) return;
  pass.ops.Add({grad_input, pass.Gradient(spec.input), pass.Gradient(spec.input)});
}

void Forward(const LayerInputSpec& spec, Pass& pass) {
  const Branch branch(pass, spec.branch);
  BatchLinear(pass, spec.gate).Forward(branch.Normed(), {}, pass(spec.ungated));
  MoveOwn(spec, pass, /*backward=*/false);
  pass.ops.Gate({pass(spec.ungated), pass(spec.own), pass(spec.gated), spec.activation});
  branch.Finish(BatchLinear(pass, spec.projection), pass(spec.gated));
}

void Backward(const LayerInputSpec& spec, Pass& pass) {
  const Branch branch(pass, spec.branch);
  const BatchLinear projection(pass, spec.projection);
  branch.BackwardThroughLast(projection, pass(spec.gated));
  pass.ops.GateBackward({pass(spec.ungated), pass(spec.own), pass(spec.gated), spec.activation});
  branch.BackwardThroughLastA(projection, pass(spec.gated));
  MoveOwn(spec, pass, /*backward=*/true);
  branch.Backward(BatchLinear(pass, spec.gate), pass(spec.ungated));
}

}  // namespace traind::engine
