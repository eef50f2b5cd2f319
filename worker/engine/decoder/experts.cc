#include "worker/engine/decoder/experts.h"

#include "worker/engine/decoder/linear.h"

namespace traind::engine {

Experts::Experts(const Pass& pass, int layer, int64_t tokens, const ExpertWeights& weights)
    : pass_(pass),
      ops_(pass.ops),
      tokens_(tokens),
      choices_(tokens * pass.model.experts_per_token),
      r_(pass.adapters ? pass.adapters->config().r : 0),
      scale_(pass.adapters ? pass.adapters->config().scale() : 0),
      router_(weights.router),
      gate_up_(StackOf(kGateUp, weights.gate_up, layer)),
      down_(StackOf(kMlpOut, weights.down, layer)),
      routes_(RoutesIn(pass.space.SavedOf(layer).router_logits)),
      rows_(pass.space(pass.space.expert_rows, choices_)),
      ungated_(pass.space(pass.space.SavedOf(layer).gate_up, choices_)),
      gated_(pass.space(pass.space.gated, choices_)) {}

Experts::Stack Experts::StackOf(Projection projection, const Matrix& weights, int layer) const {
  if (pass_.adapters == nullptr || pass_.adapters->Of(layer, projection).parts.empty()) {
    return {weights};
  }
  const Workspace& space = pass_.space;
  return {weights, &pass_.adapters->Of(layer, projection),
          space(space.SavedOf(layer).thin[projection], choices_),
          space(space.grad_thin, choices_).Cols(0, r_)};
}

RouteArgs Experts::RoutesIn(const Region& logits) const {
  const Workspace& space = pass_.space;
  const Matrix indices = space(space.expert_indices, 3).Cols(0, choices_);
  const Matrix weights = space(space.expert_weights, 2).Cols(0, choices_);
  const auto by_token = [&](const Matrix& row) {
    return Matrix::Dense(row.data, row.dtype, tokens_, pass_.model.experts_per_token);
  };
  return {.logits = space(logits, tokens_),
          .among_chosen = pass_.model.normalize_routes,
          .choices = by_token(indices.Rows(0, 1)),
          .weights = by_token(weights.Rows(0, 1)),
          .rows = by_token(indices.Rows(1, 1)),
          .row_tokens = indices.Rows(2, 1),
          .row_weights = weights.Rows(1, 1),
          .ends = space(space.expert_ends, 1)};
}

Experts::Groups Experts::Route() const {
  ops_.Route(routes_);
  absl::InlinedVector<int32_t, 256> ends(routes_.ends.cols);
  pass_.device->Download(routes_.ends.data, ends.data(), routes_.ends.bytes());
  Groups groups;
  for (int64_t expert = 0, first = 0; expert < std::ssize(ends); first = ends[expert++]) {
    if (ends[expert] > first) groups.push_back({expert, first, ends[expert] - first});
  }
  return groups;
}

void Experts::Distribute(const Matrix& of_tokens) const {
  ops_.Copy({of_tokens, rows_, CopyArgs::Mode::kGather, routes_.row_tokens});
}

Matrix Experts::WeightOf(const Stack& stack, const Group& group) const {
  const int64_t height = stack.weights.rows / pass_.model.experts;
  return stack.weights.Rows(group.expert * height, height);
}

void Experts::ThroughA(const Stack& stack, const Groups& groups, const Matrix& x) const {
  if (stack.adapters == nullptr) return;
  for (const Group& group : groups) {
    ops_.Multiply({.main = {group.Of(x), OwnA(stack.adapters->a, group).Transposed()},
                   .scale = scale_,
                   .out = group.Of(stack.thin),
                   .label = kAdapterProduct});
  }
}

void Experts::Project(const Stack& stack, const Groups& groups, const Matrix& x,
                      const Matrix& out) const {
  for (const Group& group : groups) {
    absl::InlinedVector<LowRankTerm, 1> terms;
    if (stack.adapters != nullptr) {
      terms.push_back(
          {{group.Of(stack.thin), OwnB(stack.adapters->parts[0].b, group).Transposed()}});
    }
    ops_.Multiply({.main = {group.Of(x), WeightOf(stack, group).Transposed()},
                   .low_rank = terms,
                   .out = group.Of(out),
                   .label = kBaseProduct});
  }
}

void Experts::ProjectBack(const Stack& stack, const Groups& groups, const Matrix& grad_out,
                          const Matrix& grad_x) const {
  for (const Group& group : groups) {
    const Matrix grad = group.Of(grad_out);
    absl::InlinedVector<LowRankTerm, 1> terms;
    if (stack.adapters != nullptr) {
      const AdapterPart& part = stack.adapters->parts[0];
      const Matrix grad_thin = group.Of(stack.grad_thin), grad_b = OwnB(part.grad_b, group);
      ops_.Multiply({.main = {grad, OwnB(part.b, group)},
                     .scale = scale_,
                     .out = grad_thin,
                     .label = kAdapterProduct});
      ops_.Multiply({.main = {grad.Transposed(), group.Of(stack.thin)},
                     .addend = grad_b,
                     .out = grad_b,
                     .label = kAdapterProduct});
      terms.push_back({{grad_thin, OwnA(stack.adapters->a, group)}});
    }
    ops_.Multiply({.main = {grad, WeightOf(stack, group)},
                   .low_rank = terms,
                   .out = group.Of(grad_x),
                   .label = kBaseProduct});
  }
}

void Experts::BackThroughA(const Stack& stack, const Groups& groups, const Matrix& x) const {
  if (stack.adapters == nullptr) return;
  for (const Group& group : groups) {
    const Matrix grad_a = OwnA(stack.adapters->grad_a, group);
    ops_.Multiply({.main = {group.Of(stack.grad_thin).Transposed(), group.Of(x)},
                   .addend = grad_a,
                   .out = grad_a,
                   .label = kAdapterProduct});
  }
}

Experts::Groups Experts::ForwardToLastProjection(const Matrix& x) const {
  ops_.Multiply({.main = {x, router_.Transposed()}, .out = routes_.logits, .label = kBaseProduct});
  Groups groups = Route();
  Distribute(x);
  ThroughA(gate_up_, groups, rows_);
  Project(gate_up_, groups, rows_, ungated_);
  ops_.Gate({ungated_, gated_, pass_.model.activation, routes_.row_weights});
  ThroughA(down_, groups, gated_);
  return groups;
}

void Experts::Recompute(const Matrix& x) const { ForwardToLastProjection(x); }

void Experts::Forward(const Matrix& x, const Matrix& addend, const Matrix& out) const {
  Project(down_, ForwardToLastProjection(x), gated_, rows_);
  ops_.SumRows({rows_, routes_.rows, addend, out});
}

void Experts::Backward(const Matrix& grad_out, const Matrix& x, const Matrix& grad_x) const {
  const Groups groups = Route();
  Distribute(grad_out);
  ProjectBack(down_, groups, rows_, gated_);
  ops_.GateBackward({ungated_, gated_, pass_.model.activation, routes_.row_weights});
  BackThroughA(down_, groups, gated_);
  ProjectBack(gate_up_, groups, ungated_, rows_);

  const Matrix grad_logits = pass_.space(pass_.space.grad_router_logits, tokens_);
  ops_.RouteBackward({routes_, routes_.row_weights, grad_logits});
  ops_.Multiply({.main = {grad_logits, router_}, .out = grad_x, .label = kBaseProduct});
  ops_.SumRows({rows_, routes_.rows, grad_x, grad_x});

  if (!needs_input()) return;
  Distribute(x);
  BackThroughA(gate_up_, groups, rows_);
}

}  // namespace traind::engine
