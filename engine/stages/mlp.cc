#include "engine/ops/activations.h"
#include "engine/stages/branch.h"
#include "engine/stages/stages.h"

namespace traind::engine {
namespace {

// A shared expert's weights scale the rows before the last projection, as a router's do.
template <typename Args>
Args WeighedGate(const MlpSpec& spec, const Pass& pass) {
  if (spec.shared_gate) {
    pass.ops.Gate({pass(spec.logit), {}, pass(spec.weight), Activation::kSigmoid});
    pass.ops.Copy({pass(spec.weight), pass(spec.row_weights)});
  }
  const auto [gate, up] = SplitGateUp(pass(spec.ungated), pass(spec.gated).cols, spec.activation);
  return {gate, up, pass(spec.gated), spec.activation, AsRow(pass(spec.row_weights))};
}

// From the gradient in `row_weights`. It adds to that of the normed input.
void BackwardThroughSharedGate(const MlpSpec& spec, Pass& pass, const BatchLinear& shared_gate) {
  const Branch branch(pass, spec.branch);
  const Matrix logit = pass(spec.logit);
  pass.ops.Copy({pass(spec.row_weights), pass(spec.weight)});
  pass.ops.GateBackward({logit, {}, pass(spec.weight), Activation::kSigmoid});
  shared_gate.BackwardThroughB(logit);
  if (shared_gate.adapted()) shared_gate.BackwardThroughA(branch.Normed());
  if (pass.is_lowest) return;
  shared_gate.AddInputGradient(logit, pass(spec.branch.grad_normed));
}

}  // namespace

void Forward(const MlpSpec& spec, Pass& pass) {
  const Branch branch(pass, spec.branch);
  const Matrix x = branch.Normed();
  BatchLinear(pass, spec.up).Forward(x, {}, pass(spec.ungated));
  if (spec.shared_gate) BatchLinear(pass, *spec.shared_gate).Forward(x, {}, pass(spec.logit));
  pass.ops.Gate(WeighedGate<GateArgs>(spec, pass));
  branch.Finish(BatchLinear(pass, spec.down), pass(spec.gated));
}

void Backward(const MlpSpec& spec, Pass& pass) {
  const Branch branch(pass, spec.branch);
  const BatchLinear down(pass, spec.down);
  branch.BackwardThroughLast(down, pass(spec.gated));
  pass.ops.GateBackward(WeighedGate<GateBackwardArgs>(spec, pass));
  branch.BackwardThroughLastA(down, pass(spec.gated));
  branch.BackwardThroughFirst(BatchLinear(pass, spec.up), pass(spec.ungated));
  if (spec.shared_gate) BackwardThroughSharedGate(spec, pass, BatchLinear(pass, *spec.shared_gate));
  branch.BackwardThroughNorm();
}

}  // namespace traind::engine
