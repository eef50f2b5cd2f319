// The twins of the gated delta rule: the recurrence, a token at a time. Chunks only say where a
// state is kept, for a fork or for the backward pass.

#include <ATen/ops/softplus.h>
#include <ATen/ops/stack.h>

#include <cmath>
#include <vector>

#include "engine/ops/delta_net.h"
#include "engine/ops/reference/views.h"
#include "engine/ops/sampling.h"

namespace traind::engine::reference {
namespace {

// Some consecutive heads, whose states are [heads, key_dim, value_dim].
class DeltaHeads {
 public:
  DeltaHeads(Views view, const DeltaRuleArgs& args, Range heads)
      : view_(view), args_(args), heads_(heads) {}

  // Gives the states after the tokens, from those before.
  at::Tensor Take(Range tokens, at::Tensor state, bool writes_out) const {
    const Inputs in = InputsOf(tokens);
    std::vector<at::Tensor> outputs;
    for (int64_t token = 0; token < tokens.size(); ++token) {
      state = Advance(in, token, state).after;
      if (writes_out) outputs.push_back(in.q[token].bmm(state));
    }
    if (writes_out) OfHeads(args_.out, tokens).copy_(at::stack(outputs));
    return state;
  }

 protected:
  // Each is [tokens, heads, 1, n].
  struct Inputs {
    Range tokens;
    at::Tensor raw_q, raw_k, q, k, v, beta, biased_a, decay;
  };

  struct Update {
    at::Tensor decayed, error, written, after;
  };

  double QueryScale() const { return 1 / std::sqrt(static_cast<double>(args_.key_dim)); }

  at::Tensor OfHeads(const Matrix& matrix, Range tokens) const {
    return view_(RowsOf(matrix, tokens))
        .unflatten(1, {args_.heads(), 1, -1})
        .narrow(1, heads_.first, heads_.size());
  }
  at::Tensor OfKeyHead(const Matrix& matrix, Range tokens, int64_t head) const {
    return view_(RowsOf(matrix, tokens).Cols(head / args_.group() * args_.key_dim, args_.key_dim))
        .unsqueeze(1);
  }
  at::Tensor OfKeyHeads(const Matrix& matrix, Range tokens) const {
    std::vector<at::Tensor> parts;
    for (int64_t head = heads_.first; head < heads_.end; ++head) {
      parts.push_back(OfKeyHead(matrix, tokens, head));
    }
    return at::stack(parts, 1).to(at::kFloat);
  }

  static at::Tensor InverseLength(const at::Tensor& x) {
    return x.square().sum(3, true).add(kL2NormEpsilon).rsqrt();
  }
  at::Tensor Rate() const { return OfHeads(args_.decay_log, {0, 1}).to(at::kFloat).exp().neg(); }

  Inputs InputsOf(Range tokens) const {
    Inputs in{tokens, OfKeyHeads(args_.q, tokens), OfKeyHeads(args_.k, tokens)};
    in.q = in.raw_q.mul(InverseLength(in.raw_q)).mul(QueryScale());
    in.k = in.raw_k.mul(InverseLength(in.raw_k));
    in.v = OfHeads(args_.v, tokens).to(at::kFloat);
    in.beta = OfHeads(args_.b, tokens).to(at::kFloat).sigmoid();
    in.biased_a = OfHeads(args_.a, tokens).to(at::kFloat).add(OfHeads(args_.decay_bias, {0, 1}));
    in.decay = at::softplus(in.biased_a, 1, kSoftplusThreshold).mul(Rate()).exp();
    return in;
  }

  static Update Advance(const Inputs& in, int64_t token, const at::Tensor& before) {
    const at::Tensor k = in.k[token];
    Update update{before.mul(in.decay[token])};
    update.error = in.v[token].sub(k.bmm(update.decayed));
    update.written = update.error.mul(in.beta[token]);
    update.after = update.decayed.addcmul(k.mT(), update.written);
    return update;
  }

  Views view_;
  const DeltaRuleArgs& args_;
  Range heads_;
};

// The same heads, along each path of the forest.
class Recurrence : DeltaHeads {
 public:
  Recurrence(Views view, const DeltaRuleArgs& args, Range heads)
      : DeltaHeads(view, args, heads), forest_(*args.forest) {}

  void Forward(bool writes_out) const {
    for (int64_t chunk = 0; chunk < ChunkCount(); ++chunk) {
      const at::Tensor state = Take(forest_.TokensOf(chunk), EntryState(chunk), writes_out);
      if (const int64_t slot = forest_.at(kExitSlot, chunk); slot >= 0) {
        Slot(slot)[kState].copy_(state);
        Slot(slot)[kGradient].zero_();
      }
    }
  }

  // After Forward.
  void Backward(const DeltaRuleBackwardArgs& backward) const {
    for (int64_t chunk = ChunkCount() - 1; chunk >= 0; --chunk) {
      const int64_t exit = forest_.at(kExitSlot, chunk), entry = forest_.at(kEntrySlot, chunk);
      const at::Tensor grad = exit < 0 ? Zeros() : Slot(exit)[kGradient].clone();
      Reverse(backward, InputsOf(forest_.TokensOf(chunk)), EntryState(chunk), grad);
      if (entry >= 0) Slot(entry)[kGradient].add_(grad);
    }
  }

 private:
  enum { kState, kGradient };

  int64_t ChunkCount() const { return forest_.at(kTreeOffsets, forest_.trees()); }

  at::Tensor Slot(int64_t slot) const {
    const int64_t size = 2 * heads_.size() * args_.key_dim * args_.value_dim();
    return view_(Matrix::Dense(args_.scratch.row<float>(0) + slot * size, DType::kF32, 1, size))
        .view({2, heads_.size(), args_.key_dim, -1});
  }
  at::Tensor Zeros() const {
    return view_(args_.v).new_zeros({heads_.size(), args_.key_dim, args_.value_dim()}, at::kFloat);
  }
  at::Tensor EntryState(int64_t chunk) const {
    const int64_t slot = forest_.at(kEntrySlot, chunk);
    return slot >= 0 ? Slot(slot)[kState] : Zeros();
  }

  // Takes `grad` from the gradient of the chunk's last state to that of `state`, before its first.
  void Reverse(const DeltaRuleBackwardArgs& backward, const Inputs& in, at::Tensor state,
               const at::Tensor& grad) const {
    const int64_t count = in.tokens.size();
    std::vector<Update> updates;
    for (int64_t token = 0; token < count; ++token) {
      state = updates.emplace_back(Advance(in, token, state)).after;
    }
    const at::Tensor grad_out = OfHeads(backward.grad_out, in.tokens).to(at::kFloat);
    std::vector<at::Tensor> of_q(count), of_k(count), of_v(count), of_beta(count), of_log(count);
    for (int64_t token = count - 1; token >= 0; --token) {
      const Update& update = updates[token];
      const at::Tensor k = in.k[token];
      of_q[token] = grad_out[token].bmm(update.after.mT());
      grad.addcmul_(in.q[token].mT(), grad_out[token]);
      const at::Tensor of_written = k.bmm(grad);
      of_v[token] = of_written.mul(in.beta[token]);
      of_beta[token] = of_written.bmm(update.error.mT());
      of_k[token] = update.written.bmm(grad.mT()).sub(of_v[token].bmm(update.decayed.mT()));
      grad.addcmul_(k.mT(), of_v[token], -1);
      of_log[token] = grad.mul(update.decayed).sum({1, 2}, true);
      grad.mul_(in.decay[token]);
    }
    AddThroughNorm(at::stack(of_q).mul(QueryScale()), in.raw_q, in.tokens, backward.grad_q);
    AddThroughNorm(at::stack(of_k), in.raw_k, in.tokens, backward.grad_k);
    OfHeads(backward.grad_v, in.tokens).copy_(at::stack(of_v));
    OfHeads(backward.grad_b, in.tokens)
        .copy_(at::stack(of_beta).mul(in.beta).mul(in.beta.neg().add(1)));
    OfHeads(backward.grad_a, in.tokens)
        .copy_(at::stack(of_log).mul(Rate()).mul(in.biased_a.sigmoid()));
  }

  // A key head's gradient is the sum of its heads'.
  void AddThroughNorm(const at::Tensor& grad, const at::Tensor& x, Range tokens,
                      const Matrix& grad_x) const {
    const at::Tensor scale = InverseLength(x), unit = x.mul(scale);
    const at::Tensor parts = grad.sub(unit.mul(grad.mul(unit).sum(3, true))).mul(scale);
    for (int64_t head = heads_.first; head < heads_.end; ++head) {
      const at::Tensor sum = OfKeyHead(grad_x, tokens, head);
      if (head % args_.group() == 0) sum.zero_();
      sum.add_(parts.select(1, head - heads_.first));
    }
  }

  const ChunkedForest& forest_;
};

// The backward pass holds two states for each of a chunk's tokens.
template <typename Body>
void ForEachRecurrence(Views view, const DeltaRuleArgs& args, const Body& body) {
  const int64_t wave = args.WaveOf(args.heads(), DeviceKind::kCpu);
  for (int64_t start = 0; start < args.heads(); start += wave) {
    InChunks(std::min(wave, args.heads() - start), kChunkTokens * args.key_dim * args.value_dim(),
             [&](int64_t first, int64_t count) {
               body(Recurrence(view, args, {start + first, start + first + count}));
             });
  }
}

void CachedDeltaRule(Views view, const CachedDeltaRuleArgs& cached) {
  const auto& [q, k, v, b, a, decay_log, decay_bias, key_dim, out, spans, states] = cached;
  const DeltaRuleArgs args{q, k, v, b, a, decay_log, decay_bias, key_dim, nullptr, {}, out};
  const DeltaHeads heads(view, args, {0, args.heads()});
  for (const CachedSpan& span : spans.host) {
    const at::Tensor state = view(states)[span.slot].view({args.heads(), key_dim, -1});
    if (span.cached == 0) state.zero_();
    InChunks(span.count, v.cols, [&](int64_t done, int64_t count) {
      const int64_t first = span.first + done;
      state.copy_(heads.Take({first, first + count}, state, /*writes_out=*/true));
    });
  }
}

}  // namespace

void AddDeltaRule(Views view, Ops& ops) {
  ops.CachedDeltaRule = std::bind_front(CachedDeltaRule, view);
  ops.DeltaRule = [view](const DeltaRuleArgs& args) {
    ForEachRecurrence(view, args, [](const Recurrence& heads) { heads.Forward(true); });
  };
  ops.DeltaRuleBackward = [view](const DeltaRuleBackwardArgs& args) {
    ForEachRecurrence(view, args.forward, [&](const Recurrence& heads) {
      heads.Forward(/*writes_out=*/false);
      heads.Backward(args);
    });
  };
}

}  // namespace traind::engine::reference
