// A mixture of experts. It takes them a unit at a time, so that a rank never needs them all at
// once.
//
// Each of a token's choices is a row, and an expert's rows lie together, so each expert takes one
// product for each projection and nothing is padded or dropped. The router's weight scales a row
// before the last projection, which is linear. So the weight's gradient comes with the gate's, and
// no expert's output is kept. A token's rows are summed in the order of its choices.

#include <algorithm>

#include "engine/ops/activations.h"
#include "engine/stages/branch.h"
#include "engine/stages/norm.h"
#include "engine/stages/stages.h"

namespace traind::engine {
namespace {

// The experts, with the tokens routed to them by the saved logits.
class Mixture {
 public:
  // Consecutive experts, and their rows.
  struct Group : BatchRows {
    int first_expert = 0, end_expert = 0;
    // Where the rows are one adapter's: its place in the pass.
    size_t adapter = 0;
  };

  // Waits for the device, since the host must know the products' sizes.
  Mixture(const ExpertsSpec& spec, Pass& pass)
      : spec_(spec),
        pass_(pass),
        routes_{pass(spec.logits),
                spec.normalize_routes,
                pass(spec.choices),
                pass(spec.weights),
                pass(spec.rows),
                AsRow(pass(spec.row_tokens)),
                AsRow(pass(spec.row_weights)),
                pass(spec.ends),
                WeightOf(pass, spec.expert_scales)},
        sorted_(pass(spec.sorted)),
        ungated_(pass(spec.mlp.ungated)),
        gated_(pass(spec.mlp.gated)),
        ends_(spec.experts.size()) {
    for (const AppliedAdapter& applied : pass.adapters) {
      ups_.emplace_back(pass, spec.mlp.up, applied);
      downs_.emplace_back(pass, spec.mlp.down, applied);
    }
    pass.ops.Route(routes_);
    pass.device.Download(routes_.ends.data, ends_.data(), routes_.ends.bytes());
    if (pass.adapters.size() == 1) return;
    row_tokens_.resize(routes_.row_tokens.cols);
    pass.device.Download(routes_.row_tokens.data, row_tokens_.data(), routes_.row_tokens.bytes());
  }

  const RouteArgs& routes() const { return routes_; }
  Group All() const { return GroupOf(0, static_cast<int>(ends_.size())); }

  // `whole` in groups of `size` experts, without those that no token chose.
  std::vector<Group> Split(const Group& whole, int size) const {
    std::vector<Group> groups;
    for (int first = whole.first_expert; first < whole.end_expert; first += size) {
      const Group group = GroupOf(first, std::min(first + size, whole.end_expert));
      if (group.count > 0) groups.push_back(group);
    }
    return groups;
  }

  // While recomputing, it leaves out the experts' outputs.
  void Forward(const Group& unit, const Matrix& x) const {
    Distribute(x, unit);
    for (const Group& one : Products(unit)) Up(one).Forward(one.Of(sorted_), {}, one.Of(ungated_));
    pass_.ops.Gate(GateOf<GateArgs>(unit));
    for (const Group& one : Products(unit)) {
      Down(one).ForwardThroughA(one.Of(gated_));
      if (pass_.recomputing) continue;
      Down(one).Project(one.Of(gated_), {}, one.Of(sorted_));
      AddDownBias(one);
    }
  }

  void Backward(const Group& unit, const Matrix& grad_out) const {
    Distribute(grad_out, unit);
    for (const Group& one : Products(unit)) Down(one).Backward(one.Of(sorted_), one.Of(gated_));
    pass_.ops.GateBackward(GateOf<GateBackwardArgs>(unit));
    for (const Group& one : Products(unit)) {
      BackwardThroughDownBias(one);
      Down(one).BackwardThroughA(one.Of(gated_));
      Up(one).Backward(one.Of(ungated_), one.Of(sorted_));
    }
  }

  // Last: the gradients that need the input again, but no weights.
  void BackwardThroughA(const Branch& branch) const {
    if (std::ranges::none_of(ups_, &Linear::adapted)) return;
    Distribute(branch.Normed(), All());
    for (const Group& one : Products(All()))
      Of(ups_, one, {}, {}).BackwardThroughA(one.Of(sorted_));
  }

 private:
  Group GroupOf(int first_expert, int end_expert) const {
    const int64_t first = first_expert == 0 ? 0 : ends_[first_expert - 1];
    return {{first, ends_[end_expert - 1] - first}, first_expert, end_expert};
  }

  // The rows that take one product each: an expert's, which are in the order of their tokens, cut
  // where the adapter changes.
  std::vector<Group> Products(const Group& whole) const {
    std::vector<Group> products;
    for (Group one : Split(whole, 1)) {
      const int64_t end = one.first + one.count;
      for (; one.first < end; one.first += one.count, ++one.adapter) {
        const BatchRows tokens = pass_.RowsOf(pass_.adapters[one.adapter], routes_.logits);
        one.count = end - one.first;
        if (!row_tokens_.empty()) {
          const auto rest = std::span(row_tokens_).subspan(one.first, one.count);
          one.count = std::ranges::lower_bound(rest, tokens.first + tokens.count) - rest.begin();
        }
        if (one.count > 0) products.push_back(one);
      }
    }
    return products;
  }

  const ExpertsSpec::Expert& ExpertOf(const Group& one) const {
    return spec_.experts[one.first_expert];
  }
  Linear Of(std::span<const Linear> stacks, const Group& one, const WeightSpec& weight,
            const WeightSpec& bias) const {
    return stacks[one.adapter]
        .Expert(one.first_expert, WeightOf(pass_, weight), WeightOf(pass_, bias))
        .Rows(one.first, one.count);
  }
  Linear Up(const Group& one) const {
    return Of(ups_, one, ExpertOf(one).up, ExpertOf(one).up_bias);
  }
  Linear Down(const Group& one) const { return Of(downs_, one, ExpertOf(one).down, {}); }

  template <typename Args>
  Args GateOf(const Group& group) const {
    const auto [gate, up] = SplitGateUp(group.Of(ungated_), gated_.cols, spec_.mlp.activation);
    return {gate, up, group.Of(gated_), spec_.mlp.activation,
            routes_.row_weights.Cols(group.first, group.count)};
  }
  Matrix WeightsAsColumn(const Group& one) const {
    return one.Of(Matrix::Dense(routes_.row_weights.data, DType::kF32, sorted_.rows, 1));
  }

  // The last projection's bias is scaled by the router's weight too.
  void AddDownBias(const Group& one) const {
    const Matrix bias = WeightOf(pass_, ExpertOf(one).down_bias), out = one.Of(sorted_);
    if (!bias.present()) return;
    const Matrix weights = one.Of(pass_(spec_.bias_weights));
    pass_.ops.Copy({WeightsAsColumn(one), weights});
    pass_.ops.Multiply({.main = {weights, bias}, .addend = out, .out = out, .label = kBaseProduct});
  }
  void BackwardThroughDownBias(const Group& one) const {
    const Matrix bias = WeightOf(pass_, ExpertOf(one).down_bias), grad = WeightsAsColumn(one);
    if (!bias.present()) return;
    pass_.ops.Multiply({.main = {one.Of(sorted_), bias.Transposed()},
                        .addend = grad,
                        .out = grad,
                        .label = kBaseProduct});
  }

  // Copies each token's row to those of its choices.
  void Distribute(const Matrix& of_tokens, const Group& group) const {
    pass_.ops.Copy({of_tokens, group.Of(sorted_), CopyArgs::Mode::kGather,
                    routes_.row_tokens.Cols(group.first, group.count)});
  }

  const ExpertsSpec& spec_;
  Pass& pass_;
  RouteArgs routes_;
  // For each adapter.
  absl::InlinedVector<Linear, 1> ups_, downs_;
  Matrix sorted_, ungated_, gated_;
  // The host's copies. The second is empty where there is one adapter.
  std::vector<int32_t> ends_, row_tokens_;
};

// `normed` is the experts' own input.
Matrix RouterInput(const ExpertsSpec& spec, Pass& pass, const Matrix& normed) {
  if (!spec.router_norm.present()) return normed;
  const Matrix x =
      Normalize(pass, spec.router_norm, pass(spec.mlp.branch.input), {}, pass(spec.router_input));
  pass.ops.Scale({x, x, spec.router_scale});
  return x;
}

// Adds to the gradient of the branch's input.
void BackwardThroughRouterNorm(const ExpertsSpec& spec, Pass& pass) {
  const Port input = spec.mlp.branch.input;
  const Matrix grad = pass(spec.grad_router_input), sum = pass.Gradient(input);
  pass.ops.Scale({grad, grad, spec.router_scale});
  NormalizeBackward(pass, spec.router_norm, pass(input), grad, sum, sum);
}

}  // namespace

void Forward(const ExpertsSpec& spec, Pass& pass) {
  const BranchSpec& branch = spec.mlp.branch;
  const Matrix x = Branch(pass, branch).Normed();
  BatchLinear(pass, spec.router).Forward(RouterInput(spec, pass, x), {}, pass(spec.logits));
  // An expert's backward pass needs no other's output, so it directly follows its recomputation.
  if (pass.recomputing) return;
  const Mixture mixture(spec, pass);
  for (const auto& unit : mixture.Split(mixture.All(), spec.experts_per_unit)) {
    mixture.Forward(unit, x);
  }
  pass.ops.SumRows(
      {pass(spec.sorted), pass(spec.rows), pass(branch.residual), pass(branch.output)});
}

void Backward(const ExpertsSpec& spec, Pass& pass) {
  const BranchSpec& buffers = spec.mlp.branch;
  const Mixture mixture(spec, pass);
  for (const auto& unit : mixture.Split(mixture.All(), spec.experts_per_unit)) {
    if (pass.recomputing) mixture.Forward(unit, pass(buffers.normed));
    mixture.Backward(unit, pass.Gradient(buffers.output));
  }
  const Matrix grad_logits = pass(spec.grad_logits), grad_x = pass(buffers.grad_normed);
  const bool is_apart = spec.router_norm.present();
  const Branch branch(pass, buffers);
  const BatchLinear router(pass, spec.router);
  RouteArgs routes = mixture.routes();
  routes.expert_scales = WeightOf(pass, spec.expert_scales);
  pass.ops.RouteBackward({routes, routes.row_weights, grad_logits});
  router.Backward(grad_logits, is_apart ? pass(spec.grad_router_input) : grad_x);
  if (router.adapted()) router.BackwardThroughA(RouterInput(spec, pass, branch.Normed()));
  pass.ops.SumRows({pass(spec.sorted), pass(spec.rows), is_apart ? Matrix{} : grad_x, grad_x});
  mixture.BackwardThroughA(branch);
  branch.BackwardThroughNorm();
  if (is_apart && !pass.is_lowest) BackwardThroughRouterNorm(spec, pass);
}

}  // namespace traind::engine
