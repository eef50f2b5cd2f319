#include "engine/stages/linear.h"

#include <algorithm>

#include "engine/ops/dora.h"
#include "engine/ops/expand.h"

namespace traind::engine {
namespace {

Matrix ColsOf(const Matrix& low_rank, const AdapterPart& part) {
  return low_rank.Cols(part.first_rank, part.r);
}

Matrix RowsOf(const Matrix& a, const AdapterPart& part) { return a.Rows(part.first_rank, part.r); }

Matrix OutputsOf(const Matrix& all, const AdapterPart& part) {
  return all.Cols(part.first_col, part.b.rows);
}

// Calls body(first, count) for each run of outputs that has no adapter.
template <typename Body>
void ForEachGap(const AdapterSite& site, int64_t outputs, const Body& body) {
  int64_t next = 0;
  for (const AdapterPart& part : site.parts) {
    if (part.first_col > next) body(next, part.first_col - next);
    next = part.first_col + part.b.rows;
  }
  if (outputs > next) body(next, outputs - next);
}

}  // namespace

Matrix WeightOf(Pass& pass, const WeightSpec& weight) {
  if (!weight.present()) return {};
  CurrentUnit& unit = pass.Hold(weight.unit);
  const DType dtype = pass.stages.base.dtype;
  const auto tensors = std::span(unit.layout->tensors).subspan(weight.first_tensor, weight.tensors);
  if (std::ranges::none_of(tensors,
                           [](const HeldTensor& held) { return held.packed.has_value(); })) {
    return Matrix::Dense(unit.data + tensors[0].bytes.offset, dtype, weight.rows, weight.cols);
  }
  const Matrix whole =
      Matrix::Dense(unit.expanded + tensors[0].placed->offset, dtype, weight.rows, weight.cols);
  if (unit.is_expanded[weight.first_tensor]) return whole;
  unit.is_expanded[weight.first_tensor] = true;
  for (const HeldTensor& held : tensors) {
    char* const from = unit.data + held.bytes.offset;
    const Matrix to =
        Matrix::Dense(unit.expanded + held.placed->offset, dtype, 1, held.placed->elements);
    held.packed ? pass.ops.Expand({from, *held.packed, unit.tables, to})
                : pass.ops.Copy({Matrix::Dense(from, dtype, 1, to.cols), to});
  }
  return whole;
}

void Accumulate(const Ops& ops, const Factors& factors, const Matrix& sum) {
  ops.Multiply({.main = factors, .addend = sum, .out = sum, .label = kAdapterProduct});
}

Linear::Linear(Pass& pass, const LinearSpec& spec, const AppliedAdapter& applied)
    : ops_(pass.ops), weight_(WeightOf(pass, spec.weight)), bias_(WeightOf(pass, spec.bias)) {
  if (applied.adapter == nullptr) return;
  site_ = applied.adapter->site(spec.site);
  if (site_.takes_dropout) dropout_ = applied.dropout;
  const int64_t ranks = adapted() ? site_.parts.back().first_rank + site_.parts.back().r : 0;
  low_rank_ = pass(spec.low_rank).Cols(0, ranks);
  grad_low_rank_ = pass(spec.grad_low_rank).Cols(0, low_rank_.cols);
  dropped_ = pass(spec.dropped);
  dropout_keys_ = pass.stages.buffers[spec.low_rank].of_targets ? pass.batch.target_dropout_keys
                                                                : pass.batch.dropout_keys;
  if (!adapted() || !applied.adapter->config().use_dora) return;
  unscaled_ = pass(spec.dora.unscaled);
  saves_unscaled_ =
      unscaled_.present() && pass.stages.buffers[spec.dora.unscaled].lifetime != Lifetime::kScratch;
  grad_dropped_ = pass(spec.dora.grad_dropped);
  gram_ = pass(spec.dora.gram);
  products_ = pass(spec.dora.products);
  partial_sums_ = pass(spec.dora.partial_sums);
  stale_gains_ = applied.stale_gains;
}

Linear Linear::Rows(int64_t first, int64_t count) const {
  Linear part = *this;
  for (Matrix* all : {&part.low_rank_, &part.grad_low_rank_, &part.dropped_, &part.grad_dropped_}) {
    *all = all->Rows(first, count);
  }
  if (saves_unscaled_) part.unscaled_ = unscaled_.Rows(first, count);
  part.dropout_keys_ = dropout_keys_.Cols(first, count);
  return part;
}

Linear Linear::Expert(int expert, const Matrix& weight, const Matrix& bias) const {
  Linear one = *this;
  one.bias_ = bias;
  one.weight_ = weight;
  // A stack is alone in its site.
  for (AdapterPart& part : one.site_.parts) {
    for (Matrix* a : {&one.site_.a, &one.site_.grad_a}) *a = a->Rows(expert * part.r, part.r);
    for (Matrix* b : {&part.b, &part.grad_b}) *b = b->Cols(expert * part.r, part.r);
  }
  return one;
}

Linear Linear::Slice(int64_t first_output, const Matrix& weight) const {
  Linear slice = *this;
  slice.weight_ = weight;
  slice.is_later_slice_ = first_output > 0;
  slice.label_ = kHeadProduct;
  for (AdapterPart& part : slice.site_.parts) {
    for (Matrix* b : {&part.b, &part.grad_b}) *b = b->Rows(first_output, weight.rows);
    part.magnitudes = part.magnitudes.Cols(first_output, weight.rows);
  }
  return slice;
}

Matrix Linear::Dropout(const Matrix& x, const AdapterPart& part, const Matrix& addend,
                       const Matrix& out) const {
  ops_.Dropout({x, dropout_keys_, part.dropout_key, dropout_, addend, out});
  return out;
}

void Linear::Forward(const Matrix& x, const Matrix& addend, const Matrix& out) const {
  RefreshGains();
  ForwardThroughA(x);
  Project(x, addend, out);
}

// Of a row, ‖W + s·B·A‖² = ‖W‖² + 2s·⟨W·Aᵀ + s/2·B·A·Aᵀ, B⟩. That costs what r tokens do.
void Linear::RefreshGains() const {
  if (stale_gains_ == StaleGains::kNone) return;
  for (const AdapterPart& part : site_.parts) {
    const Matrix a = RowsOf(site_.a, part), transposed = OutputsOf(weight_.Transposed(), part);
    const Matrix gram = Matrix::Dense(gram_.data, gram_.dtype, part.r, part.r);
    const Matrix products = Matrix::Dense(products_.data, DType::kF32, part.r, part.b.rows);
    ops_.Multiply(
        {.main = {a, a.Transposed()}, .scale = part.scale / 2, .out = gram, .label = kNormProduct});
    const LowRankTerm terms[] = {{{gram, part.b.Transposed()}}};
    ops_.Multiply(
        {.main = {a, transposed}, .low_rank = terms, .out = products, .label = kNormProduct});
    const Magnitudes& own = part.magnitudes;
    ops_.RowGains({stale_gains_ == StaleGains::kOfBaseToo ? transposed.Transposed() : Matrix{},
                   own.base_squares, products, part.b, part.scale, own.values, own.norms,
                   own.gains});
  }
}

// The As are joined unless their scales differ, or there is dropout: as in PEFT, each module has
// its own mask.
void Linear::ForwardThroughA(const Matrix& x) const {
  if (!adapted()) return;
  const auto reduce = [&](const Matrix& input, const Matrix& a, float scale, const Matrix& out) {
    ops_.Multiply(
        {.main = {input, a.Transposed()}, .scale = scale, .out = out, .label = kAdapterProduct});
  };
  const float scale = site_.parts.front().scale;
  const auto agrees = [&](const AdapterPart& part) { return part.scale == scale; };
  if (dropout_ == 0 && std::ranges::all_of(site_.parts, agrees)) {
    return reduce(x, site_.a, scale, low_rank_);
  }
  for (const AdapterPart& part : site_.parts) {
    reduce(dropout_ > 0 ? Dropout(x, part, {}, dropped_) : x, RowsOf(site_.a, part), part.scale,
           ColsOf(low_rank_, part));
  }
}

void Linear::ProjectPlainly(const Matrix& x, const Matrix& bias, const Matrix& addend,
                            const Matrix& out) const {
  absl::InlinedVector<LowRankTerm, 4> terms;
  for (const AdapterPart& part : site_.parts) {
    terms.push_back({{ColsOf(low_rank_, part), part.b.Transposed()}, part.first_col});
  }
  ops_.Multiply({{x, weight_.Transposed()}, terms, 1, bias, addend, out, label_});
}

void Linear::ProjectUnscaled(const Matrix& x) const {
  if (dropout_ == 0) return ProjectPlainly(x, {}, {}, Unscaled(x.rows));
  for (const AdapterPart& part : site_.parts) {
    const LowRankTerm terms[] = {{{ColsOf(low_rank_, part), part.b.Transposed()}}};
    ops_.Multiply({.main = {Dropout(x, part, {}, dropped_), OutputsOf(weight_.Transposed(), part)},
                   .low_rank = terms,
                   .out = OutputsOf(Unscaled(x.rows), part),
                   .label = label_});
  }
}

// Without dropout DoRA's y is gains · z + bias, and so takes only one product with W.
void Linear::Project(const Matrix& x, const Matrix& addend, const Matrix& out) const {
  if (!has_dora()) return ProjectPlainly(x, bias_, addend, out);
  ProjectUnscaled(x);
  const Matrix z = Unscaled(x.rows);
  if (dropout_ > 0) {
    ProjectPlainly(x, bias_, addend, out);
    for (const AdapterPart& part : site_.parts) {
      const Matrix sum = OutputsOf(out, part);
      ops_.ScaleColumns({OutputsOf(z, part), part.magnitudes.gains, -1, {}, sum, sum});
    }
    return;
  }
  const auto scale = [&](int64_t first, int64_t count, const Matrix& gains = {}) {
    ops_.ScaleColumns({z.Cols(first, count), gains, 0, bias_.Cols(first, count),
                       addend.Cols(first, count), out.Cols(first, count)});
  };
  for (const AdapterPart& part : site_.parts) {
    scale(part.first_col, part.b.rows, part.magnitudes.gains);
  }
  ForEachGap(site_, z.cols, scale);
}

void Linear::Recompute(const Matrix& x) const {
  ForwardThroughA(x);
  if (has_dora()) ProjectUnscaled(x);
}

void Linear::Backward(const Matrix& grad_out, const Matrix& grad_x) const {
  BackwardThroughB(grad_out);
  if (!grad_x.present()) return;
  if (!adapted() || dropout_ > 0) {
    BackwardThroughBase(grad_out, grad_x);
    return AddAdapterInputGradient(grad_x);
  }
  const LowRankTerm terms[] = {{{grad_low_rank_, site_.a}}};
  ops_.Multiply({.main = {GradUnscaled(grad_out), weight_},
                 .low_rank = terms,
                 .out = grad_x,
                 .label = label_});
}

Matrix Linear::GradDropped(const AdapterPart& part) const {
  return grad_dropped_.Cols((&part - site_.parts.data()) * site_.a.cols, site_.a.cols);
}

void Linear::BackwardThroughBase(const Matrix& grad_out, const Matrix& grad_x, bool adds) const {
  const auto multiply = [&](const Factors& factors, const Matrix& out, bool onto) {
    ops_.Multiply({.main = factors, .addend = onto ? out : Matrix{}, .out = out, .label = label_});
  };
  multiply({dropout_ > 0 ? grad_out : GradUnscaled(grad_out), weight_}, grad_x,
           adds || is_later_slice_);
  if (dropout_ == 0 || !has_dora()) return;
  for (const AdapterPart& part : site_.parts) {
    const Matrix grad = OutputsOf(Unscaled(grad_out.rows), part);
    ops_.ScaleColumns({OutputsOf(grad_out, part), part.magnitudes.gains, -1, {}, {}, grad});
    multiply({grad, weight_.Rows(part.first_col, grad.cols)}, GradDropped(part), is_later_slice_);
  }
}

void Linear::BackwardThroughGains(const Matrix& grad_out) const {
  const Matrix z = Unscaled(grad_out.rows);
  for (const AdapterPart& part : site_.parts) {
    const Magnitudes& own = part.magnitudes;
    ops_.ScaleColumnsBackward({OutputsOf(z, part), OutputsOf(grad_out, part), own.gains, own.norms,
                               own.grads, partial_sums_.Cols(0, part.b.rows)});
  }
  ForEachGap(site_, z.cols, [&](int64_t first, int64_t count) {
    ops_.Copy({grad_out.Cols(first, count), z.Cols(first, count)});
  });
}

void Linear::BackwardThroughB(const Matrix& grad_out) const {
  if (has_dora()) BackwardThroughGains(grad_out);
  for (const AdapterPart& part : site_.parts) {
    const Matrix grad = OutputsOf(GradUnscaled(grad_out), part);
    const Matrix grad_low_rank = ColsOf(grad_low_rank_, part);
    ops_.Multiply({.main = {grad, part.b},
                   .scale = part.scale,
                   .addend = is_later_slice_ ? grad_low_rank : Matrix{},
                   .out = grad_low_rank,
                   .label = kAdapterProduct});
    Accumulate(ops_, {grad.Transposed(), ColsOf(low_rank_, part)}, part.grad_b);
  }
}

void Linear::AddAdapterInputGradient(const Matrix& grad_x) const {
  if (adapted() && dropout_ == 0) return Accumulate(ops_, {grad_low_rank_, site_.a}, grad_x);
  for (const AdapterPart& part : site_.parts) {
    ops_.Multiply({.main = {ColsOf(grad_low_rank_, part), RowsOf(site_.a, part)},
                   .addend = GradDropped(part),
                   .out = dropped_,
                   .label = kAdapterProduct});
    Dropout(dropped_, part, grad_x, grad_x);
  }
}

void Linear::BackwardThroughA(const Matrix& x) const {
  if (adapted() && dropout_ == 0) {
    return Accumulate(ops_, {grad_low_rank_.Transposed(), x}, site_.grad_a);
  }
  for (const AdapterPart& part : site_.parts) {
    Accumulate(ops_, {ColsOf(grad_low_rank_, part).Transposed(), Dropout(x, part, {}, dropped_)},
               RowsOf(site_.grad_a, part));
  }
}

}  // namespace traind::engine
