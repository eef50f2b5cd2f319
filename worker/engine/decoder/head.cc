#include "worker/engine/decoder/head.h"

#include <algorithm>

namespace traind::engine {

Head::Head(const Pass& pass, std::optional<float> grad_scale)
    : pass_(pass),
      ops_(pass.ops),
      grad_scale_(grad_scale),
      tokens_(pass.batch.host.trained()),
      low_rank_(pass, pass.adapters ? &pass.adapters->OfHead() : nullptr,
                pass.batch.trained_dropout_keys, pass.space.head_thin),
      gradient_in_one_visit_(grad_scale && low_rank_.empty()),
      input_(pass.space(pass.space.normed, tokens_)),
      state_(pass.space(pass.space.softmax_state, tokens_)),
      weighted_rows_(pass.space(pass.space.weighted_rows, tokens_)),
      grad_(pass.space(pass.space.grad_normed, tokens_)) {
  low_rank_.ForwardThroughA(input_);
}

template <typename Body>
void Head::ForEachChunk(const Body& body) const {
  const int64_t size = CeilDiv(tokens_, CeilDiv(tokens_, pass_.space.logits.rows));
  for (int64_t first = 0; first < tokens_; first += size)
    body(first, std::min(size, tokens_ - first));
}

Matrix Head::Logits(const VocabularySlice& slice, int64_t first, int64_t count) const {
  const Matrix logits = pass_.space(pass_.space.logits, count).Cols(0, slice.weight.rows);
  auto terms = low_rank_.ForwardTerms();
  for (auto& [factors, first_col] : terms) {
    factors = {factors.left.Rows(first, count), factors.right.Cols(slice.first_id, logits.cols)};
  }
  ops_.Multiply({.main = {input_.Rows(first, count), slice.weight.Transposed()},
                 .low_rank = terms,
                 .out = logits,
                 .label = kHeadProduct});
  return logits;
}

void Head::AddWeightedRows(const VocabularySlice& slice, const Matrix& weights,
                           int64_t first) const {
  const Matrix sum = weighted_rows_.Rows(first, weights.rows);
  ops_.Multiply({.main = {weights, slice.weight},
                 .addend = slice.first_id > 0 ? sum : Matrix{},
                 .out = sum,
                 .label = kHeadProduct});
}

void Head::Visit(const VocabularySlice& slice) const {
  const Matrix& targets = pass_.batch.targets;
  ForEachChunk([&](int64_t first, int64_t count) {
    const Matrix logits = Logits(slice, first, count);
    ops_.SoftmaxSlice({logits, slice.first_id, targets.Cols(first, count),
                       state_.Rows(first, count),
                       gradient_in_one_visit_ ? weighted_rows_.Rows(first, count) : Matrix{}});
    if (gradient_in_one_visit_) AddWeightedRows(slice, logits, first);
  });
  if (gradient_in_one_visit_) {
    ops_.Copy({slice.weight, grad_, CopyArgs::Mode::kGather, targets, slice.first_id});
  }
}

void Head::FinishLoss() const {
  const Matrix losses = pass_.space(pass_.space.losses, 1).Cols(0, tokens_);
  ops_.FinishLoss(gradient_in_one_visit_
                      ? FinishLossArgs{state_, losses, weighted_rows_, grad_, *grad_scale_, grad_}
                      : FinishLossArgs{state_, losses});
}

void Head::VisitAgain(const VocabularySlice& slice) const {
  const AdapterPart& adapter = pass_.adapters->OfHead().parts.front();
  const Matrix grad_b = adapter.grad_b.Rows(slice.first_id, slice.weight.rows);
  ForEachChunk([&](int64_t first, int64_t count) {
    const Matrix grad = Logits(slice, first, count);
    ops_.LogitGradient({grad, slice.first_id, pass_.batch.targets.Cols(first, count),
                        state_.Rows(first, count), *grad_scale_});
    AddWeightedRows(slice, grad, first);
    const Matrix grad_thin = low_rank_.grad_thin().Rows(first, count);
    ops_.Multiply({.main = {grad, adapter.b.Rows(slice.first_id, grad.cols)},
                   .scale = pass_.adapters->config().scale(),
                   .addend = slice.first_id > 0 ? grad_thin : Matrix{},
                   .out = grad_thin,
                   .label = kAdapterProduct});
    ops_.Multiply({.main = {grad.Transposed(), low_rank_.thin().Rows(first, count)},
                   .addend = grad_b,
                   .out = grad_b,
                   .label = kAdapterProduct});
  });
}

void Head::FinishAdapterGradient() const {
  ops_.Copy({.from = weighted_rows_, .to = grad_});
  low_rank_.AddInputGradient(grad_);
  low_rank_.BackwardThroughA(input_);
}

}  // namespace traind::engine
