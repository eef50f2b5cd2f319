#include "engine/stages/branch.h"

#include "engine/stages/norm.h"

namespace traind::engine {

Matrix Branch::Normed() const {
  if (!spec_.norm.present()) return pass_(spec_.input);
  return Normalize(pass_, spec_.norm, pass_(spec_.input), {}, pass_(spec_.normed));
}

void Branch::Finish(const BatchLinear& last, const Matrix& all_rows) const {
  const Matrix x = spec_.narrows() ? pass_(spec_.narrowed) : all_rows;
  const Matrix residual = pass_(spec_.residual), out = pass_(spec_.output);
  if (spec_.narrows()) {
    const Matrix& targets = pass_.batch.target_tokens;
    pass_.ops.Copy({all_rows, x, CopyArgs::Mode::kGather, targets});
    pass_.ops.Copy({pass_(spec_.input), residual, CopyArgs::Mode::kGather, targets});
  }
  if (spec_.output_norm.present()) {
    last.Forward(x, {}, pass_(spec_.unnormed));
    if (!pass_.recomputing)
      Normalize(pass_, spec_.output_norm, pass_(spec_.unnormed), residual, out);
  } else if (pass_.recomputing) {
    last.Recompute(x);
  } else if (!last.adapted() || out.dtype == DType::kF32) {
    last.Forward(x, residual, out);
  } else {
    // A GPU rounds between the adapter's product and the base's. Rounded against the residual,
    // which is far larger, a young adapter's part would vanish, so the residual is added last.
    last.Forward(x, {}, Temporary());
    pass_.ops.Add({Temporary(), residual, out});
  }
}

void Branch::BackwardThroughLast(const BatchLinear& last, const Matrix& grad_x) const {
  Matrix grad = pass_.Gradient(spec_.output);
  if (spec_.output_norm.present()) {
    NormalizeBackward(pass_, spec_.output_norm, pass_(spec_.unnormed), grad, {}, Temporary());
    grad = Temporary();
  }
  if (!spec_.narrows()) return last.Backward(grad, grad_x);
  last.Backward(grad, pass_(spec_.grad_narrowed));
  pass_.ops.Copy(
      {pass_(spec_.grad_narrowed), grad_x, CopyArgs::Mode::kScatter, pass_.batch.target_tokens});
}

void Branch::BackwardThroughLastA(const BatchLinear& last, const Matrix& x) const {
  last.BackwardThroughA(spec_.narrows() ? pass_(spec_.narrowed) : x);
}

void Branch::Backward(const BatchLinear& first, const Matrix& grad) const {
  BackwardThroughFirst(first, grad);
  BackwardThroughNorm();
}

void Branch::BackwardThroughFirst(const BatchLinear& first, const Matrix& grad) const {
  first.Backward(grad, pass_.is_lowest ? Matrix{} : pass_(spec_.grad_normed));
  if (first.adapted()) first.BackwardThroughA(Normed());
}

void Branch::BackwardThroughNorm() const {
  if (pass_.is_lowest) return;
  const Matrix x = pass_(spec_.input), grad = pass_(spec_.grad_normed);
  Matrix bypass = pass_.Gradient(spec_.bypass);
  // Where the branch narrowed the stream, its gradient goes back to every token's row.
  if (bypass.rows < x.rows) {
    pass_.ops.Copy(
        {bypass, pass_(spec_.normed), CopyArgs::Mode::kScatter, pass_.batch.target_tokens});
    bypass = pass_(spec_.normed);
  }
  if (!spec_.norm.present()) return pass_.ops.Add({grad, bypass, pass_.Gradient(spec_.input)});
  NormalizeBackward(pass_, spec_.norm, x, grad, bypass, pass_.Gradient(spec_.input));
}

}  // namespace traind::engine
