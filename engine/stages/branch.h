#ifndef TRAIND_ENGINE_STAGES_BRANCH_H_
#define TRAIND_ENGINE_STAGES_BRANCH_H_

#include "engine/stages/batch_linear.h"

namespace traind::engine {

// What every branch of the residual stream does around its own work, which begins and ends with a
// projection.
class Branch {
 public:
  Branch(Pass& pass, const BranchSpec& spec) : pass_(pass), spec_(spec) {}

  // The normed input, which is cheaper to compute again than to keep.
  Matrix Normed() const;
  // Writes the output, from the last projection's input.
  void Finish(const BatchLinear& last, const Matrix& all_rows) const;

  // Sets the gradient of the last projection's input. The second follows, with that input.
  void BackwardThroughLast(const BatchLinear& last, const Matrix& grad_x) const;
  void BackwardThroughLastA(const BatchLinear& last, const Matrix& x) const;
  // From the gradient of the first projection's output to that of the input.
  void Backward(const BatchLinear& first, const Matrix& grad) const;
  // Its two parts: to `grad_normed`, and from there.
  void BackwardThroughFirst(const BatchLinear& first, const Matrix& grad) const;
  void BackwardThroughNorm() const;

 private:
  // Free until the first projection's backward pass.
  Matrix Temporary() const { return pass_(spec_.grad_normed).Top(pass_(spec_.output).rows); }

  Pass& pass_;
  const BranchSpec& spec_;
};

}  // namespace traind::engine

#endif  // TRAIND_ENGINE_STAGES_BRANCH_H_
