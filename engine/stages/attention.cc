#include "engine/stages/branch.h"
#include "engine/stages/norm.h"
#include "engine/stages/stages.h"

namespace traind::engine {
namespace {

// The columns of a joined matrix. Those past its end must not be used.
struct QkvColumns {
  QkvColumns(const AttentionSpec& spec, const Matrix& joined)
      : q(joined.Cols(0, spec.heads * spec.head_dim)),
        k(joined.Cols(q.cols, spec.kv_heads * spec.head_dim)),
        v(joined.Cols(q.cols + k.cols, k.cols)),
        gates(joined.Cols(q.cols + 2 * k.cols, q.cols)) {}

  Matrix q, k, v, gates;
};

// Moving activations costs little beside their product, and lets the weights, the adapters and the
// exports all keep the checkpoint's order.
void Reorder(const AttentionSpec& spec, const Ops& ops, const Matrix& stored, const Matrix& apart,
             bool to_stored) {
  for (const AttentionSpec::Move& move : spec.moves) {
    const Matrix mixed = stored.Cols(move.stored, move.count),
                 part = apart.Cols(move.apart, move.count);
    ops.Copy(to_stored ? CopyArgs{part, mixed} : CopyArgs{mixed, part});
  }
}

// `q` is followed by `k`, if the layer has its own.
void Rotate(const AttentionSpec& spec, const Pass& pass, const Matrix& q, const Matrix& k,
            bool inverse) {
  const auto rotate = [&](const Matrix& x, int rope) {
    if (rope == kNoRope) return;
    pass.ops.Rope({x, pass.batch.positions, pass.space.rope_table(rope), inverse, spec.head_dim});
  };
  const bool together = spec.has_keys && spec.key_rope == spec.query_rope;
  rotate(q.Cols(0, q.cols + (together ? k.cols : 0)), spec.query_rope);
  if (spec.has_keys && !together) rotate(k, spec.key_rope);
}

Matrix Half(const Matrix& both, int which) {
  return both.Cols(which * both.cols / 2, both.cols / 2);
}

AttentionArgs ArgsOf(const AttentionSpec& spec, const Pass& pass) {
  const QkvColumns raw(spec, pass(spec.projected)), normed(spec, pass(spec.normed));
  const Batch& batch = pass.batch.host;
  AttentionArgs args{
      .q = spec.query_norm.present() ? normed.q : raw.q,
      .k = spec.key_norm.present() ? normed.k : raw.k,
      .v = spec.value_norm.present() ? normed.v : raw.v,
      .head_dim = spec.head_dim,
      .window = spec.window,
      .host_offsets = batch.offsets,
      .offsets = pass.batch.offsets,
      .out = pass(spec.attended),
      .log_sums = Matrix::Dense(pass(spec.log_sums).data, DType::kF32, spec.heads, raw.q.rows),
      .may_round = pass.stages.base.dtype == DType::kBf16,
      .scale = spec.scale,
      .soft_cap = spec.cap,
      .length_bound = batch.length_bound,
      .host_parents = batch.branches() ? std::span(batch.parents) : std::span<const int32_t>()};
  if (!spec.has_keys) {
    args.k = Half(pass(spec.shared), 0);
    args.v = Half(pass(spec.shared), 1);
  }
  return args;
}

// Leaves the layer's own keys and values where later layers and later passes find them.
void Attend(const AttentionSpec& spec, const Pass& pass, AttentionArgs args) {
  if (pass.cached != nullptr) {
    if (!spec.has_keys) args.k = args.v = {};
    return pass.ops.CachedAttention({args, pass.cached->spans, pass.space.buffer(spec.cache)});
  }
  if (const Matrix shared = pass(spec.shared); spec.has_keys && shared.present()) {
    pass.ops.Copy({args.k, Half(shared, 0)});
    pass.ops.Copy({args.v, Half(shared, 1)});
  }
  pass.ops.Attention(args);
}

// `grad` has the keys' and values' gradients from this layer's attention.
void SumSharedGradient(const AttentionSpec& spec, const Pass& pass, const Matrix& grad) {
  if (!pass(spec.shared).present()) return;
  const Matrix sum = pass.Gradient(spec.shared);
  if (spec.is_last_sharer) return pass.ops.Copy({grad, sum});
  pass.ops.Add({grad, sum, spec.has_keys ? grad : sum});
}

void NormalizeHeadsBackward(const AttentionSpec& spec, Pass& pass, const QkvColumns& raw,
                            const QkvColumns& grads) {
  if (spec.query_norm.present())
    NormalizeBackward(pass, spec.query_norm, raw.q, grads.q, {}, grads.q);
  if (spec.key_norm.present()) NormalizeBackward(pass, spec.key_norm, raw.k, grads.k, {}, grads.k);
  if (!spec.value_norm.present()) return;
  spec.has_values ? NormalizeBackward(pass, spec.value_norm, raw.v, grads.v, {}, grads.v)
                  : NormalizeBackward(pass, spec.value_norm, raw.k, grads.v, grads.k, grads.k);
}

}  // namespace

void Forward(const AttentionSpec& spec, Pass& pass) {
  const Branch branch(pass, spec.branch);
  const Matrix projected = pass(spec.projected), temporary = pass(spec.grad_projected);
  BatchLinear(pass, spec.qkv)
      .Forward(branch.Normed(), {}, spec.moves.empty() ? projected : temporary);
  Reorder(spec, pass.ops, temporary, projected, false);

  const AttentionArgs args = ArgsOf(spec, pass);
  const QkvColumns raw(spec, projected);
  if (spec.query_norm.present()) Normalize(pass, spec.query_norm, raw.q, {}, args.q);
  if (spec.key_norm.present()) Normalize(pass, spec.key_norm, raw.k, {}, args.k);
  if (spec.value_norm.present()) {
    Normalize(pass, spec.value_norm, spec.has_values ? raw.v : raw.k, {}, args.v);
  }
  Rotate(spec, pass, args.q, args.k, false);
  Attend(spec, pass, args);
  if (spec.sinks.present())
    pass.ops.AddSinks({WeightOf(pass, spec.sinks), args.out, args.log_sums});
  if (spec.has_gates) pass.ops.Gate({raw.gates, args.out, pass(spec.gated), Activation::kSigmoid});
  branch.Finish(BatchLinear(pass, spec.output), spec.has_gates ? pass(spec.gated) : args.out);
}

void Backward(const AttentionSpec& spec, Pass& pass) {
  const Branch branch(pass, spec.branch);
  const BatchLinear output(pass, spec.output);
  const Matrix projected = pass(spec.projected), grad_projected = pass(spec.grad_projected);
  const Matrix attended = pass(spec.attended), grad_attended = pass(spec.grad_attended);
  const QkvColumns raw(spec, projected), grads(spec, grad_projected);
  branch.BackwardThroughLast(output, spec.has_gates ? pass(spec.gated) : grad_attended);
  if (spec.has_gates) {
    pass.ops.Copy({raw.gates, grads.gates});
    pass.ops.Copy({attended, grad_attended});
    pass.ops.GateBackward({grads.gates, grad_attended, pass(spec.gated), Activation::kSigmoid});
  }
  branch.BackwardThroughLastA(output, spec.has_gates ? pass(spec.gated) : attended);

  pass.ops.AttentionBackward({ArgsOf(spec, pass), grad_attended, grads.q, grads.k, grads.v});
  SumSharedGradient(spec, pass, grads.k.Cols(0, 2 * grads.k.cols));
  Rotate(spec, pass, grads.q, grads.k, true);
  NormalizeHeadsBackward(spec, pass, raw, grads);
  // What was saved is spent, and so has room for the gradient in the checkpoint's order.
  Reorder(spec, pass.ops, projected, grad_projected, true);
  branch.Backward(BatchLinear(pass, spec.qkv),
                  spec.moves.empty() ? grad_projected.Cols(0, projected.cols) : projected);
}

}  // namespace traind::engine
