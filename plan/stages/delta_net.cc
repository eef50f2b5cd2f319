// Gated DeltaNet, which takes attention's place.

#include "plan/delta_rule_scratch.h"
#include "plan/stages/declarations.h"

namespace traind {
namespace {

// A token meets each state in three products forward and eight backward, and half of its chunk in
// fifteen.
int64_t DeltaRuleFlops(const DeltaNetConfig& net) {
  return net.value_heads *
         (22 * net.key_dim * net.value_dim + kChunkTokens * (9 * net.key_dim + 6 * net.value_dim));
}

}  // namespace

BranchSpec DeclareDeltaNet(StageBuilder& b, int layer, Port input, BufferId output_gradient) {
  const DeltaNetConfig& net = *b.model.layers[layer].delta_net;
  const int64_t channels = net.conv_size(), values = net.value_size();
  b.Begin(layer).recurrence_flops = DeltaRuleFlops(net);
  DeltaNetSpec spec{.branch = b.BeginBranch(input, b.NormOf(Norm::kAttention)),
                    .net = net,
                    .inputs = b.LinearOf({Module::kDeltaQkv, Module::kDeltaGate, Module::kDeltaBeta,
                                          Module::kDeltaDecay}),
                    .conv = b.ParameterOf(Parameter::kConv),
                    .decay_log = b.ParameterOf(Parameter::kDecayLog),
                    .decay_bias = b.ParameterOf(Parameter::kDecayBias),
                    .norm = b.NormOf(Norm::kDeltaOut),
                    .projected = b.Saved({channels + values + 2 * net.value_heads}),
                    .convolved = b.Scratch({channels}),
                    .grad_convolved = b.Scratch({channels}),
                    .recalled = b.Saved({values}),
                    .normed = b.Scratch({values}),
                    .gated = b.Scratch({values}),
                    .scratch = b.Scratch({.cols = DeltaRuleScratchCols(b.device, net, b.may_fork),
                                          .dtype = DType::kF32}),
                    .history = b.Buffer(Lifetime::kPerSequence, {(net.conv_width - 1) * channels}),
                    .state = b.Buffer(Lifetime::kPerSequence, {net.key_dim * values, DType::kF32})};
  // Alone among the family's norms, it adds nothing to its weight.
  spec.norm.kind = NormKind::kRms;
  b.NarrowIfLast(values, spec.branch);
  spec.output = b.LinearOf({Module::kDeltaOutput});
  b.EndBranch({}, output_gradient, spec.branch);
  b.End(spec);
  return spec.branch;
}

}  // namespace traind
