#include "engine/stages/batch_linear.h"

#include <algorithm>

namespace traind::engine {

BatchLinear::BatchLinear(Pass& pass, const LinearSpec& spec) : pass_(pass) {
  for (const AppliedAdapter& applied : pass.adapters) linears_.emplace_back(pass, spec, applied);
}

template <typename Body>
void BatchLinear::ForEachAdapter(const Matrix& all, const Body& body) const {
  for (size_t i = 0; i < linears_.size(); ++i) {
    const BatchRows rows = pass_.RowsOf(pass_.adapters[i], all);
    if (rows.count > 0) body(linears_[i].Rows(rows.first, rows.count), rows);
  }
}

bool BatchLinear::adapted() const { return std::ranges::any_of(linears_, &Linear::adapted); }

void BatchLinear::Forward(const Matrix& x, const Matrix& addend, const Matrix& out) const {
  ForEachAdapter(x, [&](const Linear& linear, BatchRows rows) {
    linear.Forward(rows.Of(x), rows.Of(addend), rows.Of(out));
  });
}

void BatchLinear::Recompute(const Matrix& x) const {
  ForEachAdapter(x, [&](const Linear& linear, BatchRows rows) { linear.Recompute(rows.Of(x)); });
}

void BatchLinear::Backward(const Matrix& grad_out, const Matrix& grad_x) const {
  ForEachAdapter(grad_out, [&](const Linear& linear, BatchRows rows) {
    linear.Backward(rows.Of(grad_out), rows.Of(grad_x));
  });
}

void BatchLinear::BackwardThroughA(const Matrix& x) const {
  ForEachAdapter(
      x, [&](const Linear& linear, BatchRows rows) { linear.BackwardThroughA(rows.Of(x)); });
}

void BatchLinear::BackwardThroughB(const Matrix& grad_out) const {
  ForEachAdapter(grad_out, [&](const Linear& linear, BatchRows rows) {
    linear.BackwardThroughB(rows.Of(grad_out));
  });
}

void BatchLinear::AddInputGradient(const Matrix& grad_out, const Matrix& grad_x) const {
  ForEachAdapter(grad_out, [&](const Linear& linear, BatchRows rows) {
    linear.BackwardThroughBase(rows.Of(grad_out), rows.Of(grad_x), /*adds=*/true);
    linear.AddAdapterInputGradient(rows.Of(grad_x));
  });
}

}  // namespace traind::engine
