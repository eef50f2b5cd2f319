#ifndef TRAIND_ENGINE_STAGES_BATCH_LINEAR_H_
#define TRAIND_ENGINE_STAGES_BATCH_LINEAR_H_

#include "absl/container/inlined_vector.h"
#include "engine/stages/linear.h"

namespace traind::engine {

// A projection over a whole batch: each call is Linear's, made for each adapter on its own rows.
// So the adapters share the gathering and expanding of the weight, and no sum.
class BatchLinear {
 public:
  BatchLinear(Pass& pass, const LinearSpec& spec);

  // By any of the adapters.
  bool adapted() const;

  void Forward(const Matrix& x, const Matrix& addend, const Matrix& out) const;
  void Recompute(const Matrix& x) const;
  void Backward(const Matrix& grad_out, const Matrix& grad_x) const;
  void BackwardThroughA(const Matrix& x) const;
  // Backward in two pieces, of which the second adds to `grad_x`.
  void BackwardThroughB(const Matrix& grad_out) const;
  void AddInputGradient(const Matrix& grad_out, const Matrix& grad_x) const;

 private:
  // Calls body(linear, rows) for each adapter that has rows in `all`.
  template <typename Body>
  void ForEachAdapter(const Matrix& all, const Body& body) const;

  const Pass& pass_;
  absl::InlinedVector<Linear, 1> linears_;
};

}  // namespace traind::engine

#endif  // TRAIND_ENGINE_STAGES_BATCH_LINEAR_H_
