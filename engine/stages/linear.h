#ifndef TRAIND_ENGINE_STAGES_LINEAR_H_
#define TRAIND_ENGINE_STAGES_LINEAR_H_

#include "engine/stages/pass.h"

// The only code that knows how a weight is encoded, and what arithmetic an adapter does.

namespace traind::engine {

// Labels for the profile.
inline constexpr char kBaseProduct[] = "Multiply: base";
inline constexpr char kAdapterProduct[] = "Multiply: adapters";
inline constexpr char kNormProduct[] = "Multiply: DoRA's norms";
inline constexpr char kHeadProduct[] = "Multiply: head";

// A frozen weight in the base's dtype, until the pass takes one from another unit. A packed one is
// expanded on its first use. An absent one has no data.
Matrix WeightOf(Pass& pass, const WeightSpec& weight);

// Adds a product to `sum`, which the profile counts as the adapters' work.
void Accumulate(const Ops& ops, const Factors& factors, const Matrix& sum);

// A frozen projection with whatever one adapter has on it: y = x·Wᵀ + bias + scale·x·Aᵀ·Bᵀ.
//
// DoRA adds (gains - 1) · z to that, where z = x·(W + scale·B·A)ᵀ. As in PEFT, the gradient takes
// the gains' norms for constants, and z's input has the adapter's dropout, even where it meets W.
class Linear {
 public:
  // For all of the batch's rows. Take the adapter's own with Rows.
  Linear(Pass& pass, const LinearSpec& spec, const AppliedAdapter& applied);

  // Parts of it: for some of the rows; for one expert of a stack; and for a slice of the outputs.
  Linear Rows(int64_t first, int64_t count) const;
  Linear Expert(int expert, const Matrix& weight, const Matrix& bias) const;
  Linear Slice(int64_t first_output, const Matrix& weight) const;

  bool adapted() const { return !site_.parts.empty(); }

  // out = y + addend. It is the next three in turn.
  void Forward(const Matrix& x, const Matrix& addend, const Matrix& out) const;
  void RefreshGains() const;
  void ForwardThroughA(const Matrix& x) const;
  void Project(const Matrix& x, const Matrix& addend, const Matrix& out) const;
  // Only what the backward pass needs of Forward.
  void Recompute(const Matrix& x) const;

  // Adds to the gradients of B and any magnitudes and, where `grad_x` is present, sets it. The
  // caller follows this with BackwardThroughA, once it has the input again.
  void Backward(const Matrix& grad_out, const Matrix& grad_x) const;
  void BackwardThroughA(const Matrix& x) const;

  // Backward in pieces, for a projection that comes in slices. The first two take each slice in
  // this order, and add to what the earlier ones gave. If `adds`, so does the first to `grad_x`.
  void BackwardThroughB(const Matrix& grad_out) const;
  void BackwardThroughBase(const Matrix& grad_out, const Matrix& grad_x, bool adds = false) const;
  void AddAdapterInputGradient(const Matrix& grad_x) const;

 private:
  bool has_dora() const { return unscaled_.present(); }
  // DoRA's z for so many rows, and after BackwardThroughGains its gradient.
  Matrix Unscaled(int64_t rows) const { return unscaled_.Top(rows).Cols(0, weight_.rows); }
  Matrix GradUnscaled(const Matrix& grad_out) const {
    return has_dora() ? Unscaled(grad_out.rows) : grad_out;
  }
  Matrix GradDropped(const AdapterPart& part) const;

  void ProjectPlainly(const Matrix& x, const Matrix& bias, const Matrix& addend,
                      const Matrix& out) const;
  void ProjectUnscaled(const Matrix& x) const;
  void BackwardThroughGains(const Matrix& grad_out) const;
  Matrix Dropout(const Matrix& x, const AdapterPart& part, const Matrix& addend,
                 const Matrix& out) const;

  const Ops& ops_;
  const char* label_ = kBaseProduct;
  Matrix weight_, bias_;
  bool is_later_slice_ = false;
  AdapterSite site_;
  float dropout_ = 0;
  Matrix dropout_keys_, low_rank_, grad_low_rank_, dropped_;
  // As in DoraBuffers.
  Matrix unscaled_, grad_dropped_, gram_, products_, partial_sums_;
  // Otherwise `unscaled_` has room for only some of the rows at a time.
  bool saves_unscaled_ = false;
  StaleGains stale_gains_ = StaleGains::kNone;
};

}  // namespace traind::engine

#endif  // TRAIND_ENGINE_STAGES_LINEAR_H_
