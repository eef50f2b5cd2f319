#include "engine/ops/delta_net.h"

#include "engine/stages/branch.h"
#include "engine/stages/norm.h"
#include "engine/stages/stages.h"

namespace traind::engine {
namespace {

struct ProjectedColumns {
  ProjectedColumns(const DeltaNetConfig& net, const Matrix& joined)
      : qkv(joined.Cols(0, net.conv_size())),
        gate(joined.Cols(qkv.cols, net.value_size())),
        b(joined.Cols(qkv.cols + gate.cols, net.value_heads)),
        a(joined.Cols(qkv.cols + gate.cols + b.cols, b.cols)) {}

  Matrix qkv, gate, b, a;
};

struct ConvolvedColumns {
  ConvolvedColumns(const DeltaNetConfig& net, const Matrix& joined)
      : q(joined.Cols(0, net.key_size())),
        k(joined.Cols(q.cols, q.cols)),
        v(joined.Cols(2 * q.cols, net.value_size())) {}

  Matrix q, k, v;
};

ShortConvArgs ConvArgsOf(const DeltaNetSpec& spec, Pass& pass) {
  return {.x = ProjectedColumns(spec.net, pass(spec.projected)).qkv,
          .weight = WeightOf(pass, spec.conv),
          .forest = &*pass.batch.forest,
          .out = pass(spec.convolved)};
}

DeltaRuleArgs RuleArgsOf(const DeltaNetSpec& spec, Pass& pass) {
  const ProjectedColumns projected(spec.net, pass(spec.projected));
  const ConvolvedColumns convolved(spec.net, pass(spec.convolved));
  return {.q = convolved.q,
          .k = convolved.k,
          .v = convolved.v,
          .b = projected.b,
          .a = projected.a,
          .decay_log = WeightOf(pass, spec.decay_log),
          .decay_bias = WeightOf(pass, spec.decay_bias),
          .key_dim = spec.net.key_dim,
          .forest = &*pass.batch.forest,
          .scratch = pass.space.buffer(spec.scratch),
          .out = pass(spec.recalled)};
}

void ConvolveAndRecall(const DeltaNetSpec& spec, Pass& pass) {
  const ShortConvArgs conv = ConvArgsOf(spec, pass);
  const DeltaRuleArgs rule = RuleArgsOf(spec, pass);
  if (pass.cached == nullptr) {
    pass.ops.ShortConv(conv);
    return pass.ops.DeltaRule(rule);
  }
  const CachedSpans& spans = pass.cached->spans;
  pass.ops.CachedShortConv({conv.x, conv.weight, conv.out, spans, pass.space.buffer(spec.history)});
  pass.ops.CachedDeltaRule({rule.q, rule.k, rule.v, rule.b, rule.a, rule.decay_log, rule.decay_bias,
                            rule.key_dim, rule.out, spans, pass.space.buffer(spec.state)});
}

// Normalises what the heads recalled, for the gate.
template <typename Args>
Args OutputGate(const DeltaNetSpec& spec, Pass& pass) {
  return {ProjectedColumns(spec.net, pass(spec.projected)).gate,
          Normalize(pass, spec.norm, pass(spec.recalled), {}, pass(spec.normed)), pass(spec.gated),
          Activation::kSilu};
}

}  // namespace

void Forward(const DeltaNetSpec& spec, Pass& pass) {
  const Branch branch(pass, spec.branch);
  BatchLinear(pass, spec.inputs).Forward(branch.Normed(), {}, pass(spec.projected));
  ConvolveAndRecall(spec, pass);
  pass.ops.Gate(OutputGate<GateArgs>(spec, pass));
  branch.Finish(BatchLinear(pass, spec.output), pass(spec.gated));
}

void Backward(const DeltaNetSpec& spec, Pass& pass) {
  const Branch branch(pass, spec.branch);
  const BatchLinear output(pass, spec.output);
  const Matrix grad = pass(spec.normed), grad_convolved = pass(spec.grad_convolved);
  branch.BackwardThroughLast(output, pass(spec.gated));
  pass.ops.GateBackward(OutputGate<GateBackwardArgs>(spec, pass));
  branch.BackwardThroughLastA(output, pass(spec.gated));
  NormalizeBackward(pass, spec.norm, pass(spec.recalled), grad, {}, grad);

  const ShortConvArgs conv = ConvArgsOf(spec, pass);
  const DeltaRuleArgs rule = RuleArgsOf(spec, pass);
  const ConvolvedColumns grads(spec.net, grad_convolved);
  pass.ops.ShortConv(conv);
  pass.ops.DeltaRuleBackward({rule, grad, grads.q, grads.k, grads.v, rule.b, rule.a});
  pass.ops.ShortConvBackward({conv, grad_convolved, conv.x});
  branch.Backward(BatchLinear(pass, spec.inputs), pass(spec.projected));
}

}  // namespace traind::engine
