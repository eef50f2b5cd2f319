// Stand-ins on the CPU for ATen's GPU attention, which ATen calls in their place. They follow the
// shapes, layouts and masks of LibTorch 2.11's kernels, and refuse what those would mishandle.

#include "tests/worker/cuda/attention_stand_ins.h"

#include <ATen/core/Tensor.h>
#include <ATen/ops/cat.h>
#include <torch/library.h>

#include <cmath>
#include <optional>
#include <vector>

namespace traind::engine {
namespace {

using at::Tensor;
using OptionalTensor = std::optional<Tensor>;
using Gradients = std::tuple<Tensor, Tensor, Tensor>;

// Plain attention over [batch, heads, length, head_dim].
struct Plain {
  // A query sees the `before` keys before its own, or all of them for -1.
  Plain(const Tensor& queries, const Tensor& keys, const Tensor& values, int64_t before,
        std::optional<double> own_scale)
      : group(queries.size(1) / keys.size(1)),
        scale(own_scale.value_or(1 / std::sqrt(queries.size(3)))),
        q(queries.to(at::kFloat)),
        k(keys.to(at::kFloat).repeat_interleave(group, 1)),
        v(values.to(at::kFloat).repeat_interleave(group, 1)) {
    const int64_t diagonal = k.size(2) - q.size(2);
    Tensor seen = q.new_ones({q.size(2), k.size(2)}, at::kBool).tril(diagonal);
    if (before >= 0) seen = seen.triu(diagonal - before);
    scores = q.matmul(k.mT()).mul(scale).masked_fill(seen.logical_not(), -INFINITY);
  }

  // As in the real kernels, what enters a product is first rounded to bf16.
  static Tensor Rounded(const Tensor& x) { return x.to(at::kBFloat16).to(at::kFloat); }

  Tensor Out() const { return Rounded(scores.softmax(3)).matmul(v).to(at::kBFloat16); }
  Tensor LogSums() const { return scores.logsumexp(3); }

  Gradients Backward(const Tensor& grad_out, const Tensor& out, const Tensor& log_sums) const {
    const Tensor grad = grad_out.to(at::kFloat);
    const Tensor weights = scores.sub(log_sums.unsqueeze(3)).exp();
    const Tensor grad_scores =
        Rounded(grad.matmul(v.mT()).sub(grad.mul(out).sum(3, true)).mul(weights));
    const auto of_group = [&](const Tensor& x) {
      return Rounded(x).unflatten(1, {-1, group}).sum(2).to(at::kBFloat16);
    };
    return {grad_scores.matmul(k).mul(scale).to(at::kBFloat16),
            of_group(grad_scores.mT().matmul(q).mul(scale)),
            of_group(Rounded(weights).mT().matmul(grad))};
  }

  int64_t group;
  double scale;
  Tensor q, k, v, scores;
};

// One sequence of [tokens, heads, ...] as [1, heads, length, ...], and back.
Tensor Sequence(const Tensor& packed, const Tensor& offsets, int64_t index) {
  const int32_t* const at = offsets.const_data_ptr<int32_t>() + index;
  return packed.slice(0, at[0], at[1]).transpose(0, 1).unsqueeze(0);
}
Tensor Pack(const std::vector<Tensor>& sequences) {
  return at::cat(sequences, 2).squeeze(0).transpose(0, 1).contiguous();
}

std::tuple<Tensor, Tensor, Tensor, Tensor, Tensor> Flash(
    const Tensor& q, const Tensor& k, const Tensor& v, const OptionalTensor& offsets,
    const OptionalTensor& /*key_offsets*/, int64_t longest, int64_t /*longest_keys*/,
    double dropout, bool causal, bool /*debug*/, std::optional<double> scale,
    std::optional<int64_t> before, std::optional<int64_t> /*after*/, const OptionalTensor&,
    const OptionalTensor&) {
  TORCH_CHECK(causal && dropout == 0 && q.dim() == (offsets ? 3 : 4));
  if (!offsets) {
    const Plain plain(q.transpose(1, 2), k.transpose(1, 2), v.transpose(1, 2), before.value_or(-1),
                      scale);
    return {plain.Out().transpose(1, 2).contiguous(), plain.LogSums(), {}, {}, {}};
  }
  std::vector<Tensor> outs, log_sums;
  for (int64_t i = 0; i + 1 < offsets->numel(); ++i) {
    const auto of = [&](const Tensor& x) { return Sequence(x, *offsets, i); };
    TORCH_CHECK(of(q).size(2) <= longest);
    const Plain plain(of(q), of(k), of(v), before.value_or(-1), scale);
    outs.push_back(plain.Out());
    log_sums.push_back(plain.LogSums());
  }
  return {Pack(outs), Pack(log_sums).t().contiguous(), {}, {}, {}};
}

Gradients FlashBackward(const Tensor& grad_out, const Tensor& q, const Tensor& k, const Tensor& v,
                        const Tensor& out, const Tensor& log_sums, const Tensor& offsets,
                        const Tensor& /*key_offsets*/, int64_t /*longest*/,
                        int64_t /*longest_keys*/, double dropout, bool causal, const Tensor&,
                        const Tensor&, std::optional<double> scale, std::optional<int64_t> before,
                        std::optional<int64_t> /*after*/) {
  TORCH_CHECK(causal && dropout == 0 && log_sums.is_contiguous());
  std::vector<Tensor> grads_q, grads_k, grads_v;
  for (int64_t i = 0; i + 1 < offsets.numel(); ++i) {
    const auto of = [&](const Tensor& x) { return Sequence(x, offsets, i); };
    std::tie(grads_q.emplace_back(), grads_k.emplace_back(), grads_v.emplace_back()) =
        Plain(of(q), of(k), of(v), before.value_or(-1), scale)
            .Backward(of(grad_out), of(out), of(log_sums.t()));
  }
  return {Pack(grads_q), Pack(grads_k), Pack(grads_v)};
}

std::tuple<Tensor, Tensor, Tensor, Tensor, c10::SymInt, c10::SymInt, Tensor, Tensor, Tensor> Cudnn(
    const Tensor& q, const Tensor& k, const Tensor& v, const OptionalTensor& bias,
    bool want_log_sums, double dropout, bool causal, bool /*debug*/, std::optional<double> scale) {
  TORCH_CHECK(causal && dropout == 0 && !bias && want_log_sums && q.size(2) == k.size(2));
  const Plain plain(q, k, v, cudnn_stand_in_window, scale);
  return {plain.Out(), plain.LogSums().unsqueeze(3), {}, {}, q.size(2), k.size(2), {}, {}, {}};
}

Gradients CudnnBackward(const Tensor& grad_out, const Tensor& q, const Tensor& k, const Tensor& v,
                        const Tensor& out, const Tensor& log_sums, const Tensor&, const Tensor&,
                        const Tensor& bias, const Tensor& offsets, const Tensor& /*key_offsets*/,
                        int64_t length, int64_t key_length, double dropout, bool causal,
                        std::optional<double> scale) {
  TORCH_CHECK(causal && dropout == 0 && !bias.defined() && !offsets.defined());
  TORCH_CHECK(length == q.size(2) && key_length == k.size(2));
  TORCH_CHECK(log_sums.dim() == 4 && log_sums.is_contiguous());
  return Plain(q, k, v, cudnn_stand_in_window, scale).Backward(grad_out, out, log_sums.squeeze(3));
}

TORCH_LIBRARY_IMPL(aten, CPU, library) {
  library.impl("_flash_attention_forward", Flash);
  library.impl("_flash_attention_backward", FlashBackward);
  library.impl("_scaled_dot_product_cudnn_attention", Cudnn);
  library.impl("_scaled_dot_product_cudnn_attention_backward", CudnnBackward);
}

}  // namespace
}  // namespace traind::engine
