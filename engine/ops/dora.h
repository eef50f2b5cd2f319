#ifndef TRAIND_ENGINE_OPS_DORA_H_
#define TRAIND_ENGINE_OPS_DORA_H_

#include "engine/ops/ops.h"

// The ops of DoRA, which multiplies each output of W + scale·B·A by a gain: its magnitude over
// the norm of its row. Vectors are fp32, and have an element for each output.

namespace traind::engine {

// Gives the norms without forming the sum, as the root of ‖W‖² + 2·scale·⟨productsᵀ, B⟩ by rows.
// Where a norm is 0 the gain is 1, and not PEFT's NaN.
struct RowGainsArgs {
  // Optional frozen weight. Where it is present, `base_squares` are first set to its rows'.
  Matrix weight;
  Matrix base_squares;
  // fp32 [r, out]: A·Wᵀ + scale / 2 · A·Aᵀ·Bᵀ.
  Matrix products;
  // [out, r], in the activations' dtype.
  Matrix b;
  float scale = 1;
  Matrix magnitudes;
  Matrix norms, gains;
};

// out = x · (gains + offset) + bias + addend, with a gain for each column.
struct ScaleColumnsArgs {
  // In the activations' dtype.
  Matrix x;
  // Optional.
  Matrix gains;
  float offset = 0;
  // Optional frozen weight, [1, x.cols].
  Matrix bias;
  // Optional, in out's dtype. It may be `out`.
  Matrix addend;
  // In x's dtype, or fp32.
  Matrix out;
};

// Adds each column's sum of grad_out · x, over its norm, to `grad_magnitudes`; or nothing where the
// norm is 0. `x` then becomes its own gradient, grad_out · gains.
struct ScaleColumnsBackwardArgs {
  Matrix x, grad_out;
  Matrix gains, norms, grad_magnitudes;
  // Scratch: fp32, as wide as `x`, with any number of rows. Each takes the sums of a group of x's.
  Matrix partial_sums;

  int64_t GroupSize() const { return (x.rows + partial_sums.rows - 1) / partial_sums.rows; }
  int64_t Groups() const { return (x.rows + GroupSize() - 1) / GroupSize(); }
};

}  // namespace traind::engine

#endif  // TRAIND_ENGINE_OPS_DORA_H_
