// The ops' written-out gradients, against autograd of transformers' formulas.

#include <ATen/core/Tensor.h>
#include <ATen/ops/cat.h>
#include <ATen/ops/conv1d.h>
#include <ATen/ops/silu.h>
#include <ATen/ops/softplus.h>
#include <ATen/ops/stack.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <memory>
#include <vector>

#include "engine/checks/seeded_matrices.h"
#include "engine/device/cpu_device.h"
#include "engine/ops/activations.h"
#include "engine/ops/delta_net.h"
#include "engine/ops/reference/reference_ops.h"
#include "engine/ops/reference/views.h"

namespace traind::engine {
namespace {

// The parameter says whether the ops are the fused ones.
class AutogradTest : public testing::TestWithParam<bool> {
 protected:
  at::Tensor Copied(const Matrix& matrix) const { return view_(matrix).clone(); }
  at::Tensor Leaf(const Matrix& matrix) const { return Copied(matrix).requires_grad_(); }
  void ExpectClose(const Matrix& got, const at::Tensor& want) const {
    EXPECT_TRUE(view_(got).allclose(want.detach().reshape({got.rows, got.cols}), 1e-5, 1e-5));
  }

  const reference::Views view_{DeviceKind::kCpu};
  const std::unique_ptr<Device> device_ = OpenCpuDevice(1);
  const Ops ops_ = GetParam() ? device_->FusedOps() : ReferenceOps(DeviceKind::kCpu, 1);
  SeededMatrices seeded_{*device_};
};

TEST_P(AutogradTest, AttentionWithSinksIsThatOfGptOss) {
  constexpr int64_t kTokens = 150, kHeads = 4, kDim = 8, kWindow = 128;
  const std::vector<int32_t> offsets = {0, kTokens};
  const auto rows = [&](int64_t heads) { return seeded_.Dense(kTokens, heads * kDim, 2); };
  const AttentionArgs args{.q = rows(kHeads),
                           .k = rows(1),
                           .v = rows(1),
                           .head_dim = kDim,
                           .window = kWindow,
                           .host_offsets = offsets,
                           .out = rows(kHeads),
                           .log_sums = seeded_.Dense(kHeads, kTokens)};
  const AttentionBackwardArgs backward{args, rows(kHeads), rows(kHeads), rows(1), rows(1)};
  const Matrix sinks = seeded_.Dense(1, kHeads, 3, 3);
  ops_.Attention(args);
  ops_.AddSinks({sinks, args.out, args.log_sums});
  ops_.AttentionBackward(backward);

  const at::Tensor q = Leaf(args.q), k = Leaf(args.k), v = Leaf(args.v);
  const at::Tensor seen = q.new_ones({kTokens, kTokens}, at::kBool).tril().triu(1 - kWindow);
  const at::Tensor scores = q.view({kTokens, kHeads, kDim})
                                .transpose(0, 1)
                                .matmul(k.t())
                                .div(std::sqrt(kDim))
                                .masked_fill(seen.logical_not(), -INFINITY);
  const at::Tensor with_sinks =
      at::cat({scores, view_(sinks).view({-1, 1, 1}).expand({-1, kTokens, 1})}, -1);
  const at::Tensor out =
      with_sinks.softmax(-1).narrow(-1, 0, kTokens).matmul(v).transpose(0, 1).flatten(1);
  out.backward(view_(backward.grad_out));
  ExpectClose(args.out, out);
  ExpectClose(backward.grad_q, q.grad());
  ExpectClose(backward.grad_k, k.grad());
  ExpectClose(backward.grad_v, v.grad());
}

TEST_P(AutogradTest, TheClampedGateIsThatOfGptOssAtItsLimitsToo) {
  constexpr int64_t kRows = 5, kWidth = 21;
  const Matrix joined = seeded_.Dense(kRows, 2 * kWidth, 10), weights = seeded_.Dense(1, kRows);
  std::ranges::copy(std::vector{7.f, 7.f, -7.f, -7.f}, joined.row<float>(0));
  const Matrix result = seeded_.Dense(kRows, kWidth), grad = seeded_.Dense(kRows, kWidth);
  const at::Tensor x = Leaf(joined), factors = Leaf(weights);
  const at::Tensor clamped = x.slice(1, 0, {}, 2).clamp({}, 7);
  const at::Tensor out = x.slice(1, 1, {}, 2)
                             .clamp(-7, 7)
                             .add(1)
                             .mul(clamped.mul(clamped.mul(1.702).sigmoid()))
                             .mul(factors.t());
  out.backward(Copied(grad));

  const auto [gate, up] = SplitGateUp(joined, kWidth, Activation::kClampedSwiglu);
  ops_.Gate({gate, up, result, Activation::kClampedSwiglu, weights});
  ops_.GateBackward({gate, up, grad, Activation::kClampedSwiglu, weights});
  ExpectClose(result, out);
  ExpectClose(grad, out);
  ExpectClose(joined, x.grad());
  ExpectClose(weights, factors.grad());
}

TEST_P(AutogradTest, ASigmoidGatesAnotherMatrixOfAnyWidth) {
  for (const int64_t width : {1, 19}) {
    const Matrix gate = seeded_.Dense(3, width, 5), up = seeded_.Random(DType::kF32, 3, width);
    const Matrix grad = seeded_.Dense(3, width);
    const at::Tensor gates = Leaf(gate), ups = Leaf(up), out = ups.mul(gates.sigmoid());
    out.backward(Copied(grad));
    ops_.GateBackward({gate, up, grad, Activation::kSigmoid});
    ExpectClose(grad, out);
    ExpectClose(gate, gates.grad());
    ExpectClose(up, ups.grad());
  }
}

TEST_P(AutogradTest, RoutingWithScalesIsThatOfGemma4) {
  constexpr int64_t kTokens = 6, kExperts = 9, kChoices = 3, kRows = kTokens * kChoices;
  const RouteArgs args{seeded_.Dense(kTokens, kExperts, 3),
                       /*among_chosen=*/true,
                       seeded_.IndexTable(kTokens, kChoices),
                       seeded_.Dense(kTokens, kChoices),
                       seeded_.IndexTable(kTokens, kChoices),
                       seeded_.IndexTable(1, kRows),
                       seeded_.Dense(1, kRows),
                       seeded_.IndexTable(1, kExperts),
                       seeded_.Dense(1, kExperts, 2)};
  const RouteBackwardArgs backward{args, seeded_.Dense(1, kRows), seeded_.Dense(kTokens, kExperts)};
  ops_.Route(args);
  ops_.RouteBackward(backward);

  const at::Tensor logits = Leaf(args.logits);
  const auto [top, choices] = logits.softmax(1).topk(kChoices);
  const at::Tensor weights = top.div(top.sum(1, true)).mul(view_(args.expert_scales).take(choices));
  const at::Tensor by_row = weights.take(view_.Indices(args.rows).argsort());
  by_row.backward(view_(backward.grad_row_weights).flatten());
  ExpectClose(args.row_weights, by_row);
  ExpectClose(backward.grad_logits, logits.grad());
}

// One row, whose tokens have the convolution's input, b and a side by side.
at::Tensor DeltaNetOfQwen35(const DeltaNetConfig& net, const at::Tensor& row,
                            const at::Tensor& weight, const at::Tensor& decay_log,
                            const at::Tensor& decay_bias) {
  const int64_t tokens = row.size(0), heads = net.value_heads;
  const auto inputs = row.split({net.conv_size(), heads, heads}, 1);
  const at::Tensor convolved =
      at::conv1d(inputs[0].t(), weight.unsqueeze(1), {}, 1, net.conv_width - 1, 1, net.conv_size());
  const auto qkv = at::silu(convolved.narrow(1, 0, tokens))
                       .t()
                       .split({net.key_size(), net.key_size(), net.value_size()}, 1);
  const auto l2norm = [&](const at::Tensor& all) {
    const at::Tensor x = all.reshape({tokens, net.key_heads, -1, 1});
    return x.mul(x.square().sum(2, true).add(1e-6).rsqrt())
        .repeat_interleave(heads / net.key_heads, 1);
  };
  const at::Tensor q = l2norm(qkv[0]).div(std::sqrt(net.key_dim)), k = l2norm(qkv[1]);
  const at::Tensor v = qkv[2].reshape({tokens, heads, 1, -1});
  const at::Tensor beta = inputs[1].sigmoid().view({tokens, heads, 1, 1});
  const at::Tensor g = decay_log.exp().neg().mul(at::softplus(inputs[2].add(decay_bias)));
  at::Tensor state = row.new_zeros({heads, net.key_dim, net.value_dim});
  std::vector<at::Tensor> outputs;
  for (int64_t i = 0; i < tokens; ++i) {
    state = state.mul(g[i].exp().view({-1, 1, 1}));
    state = state.add(k[i].mul(v[i].sub(state.mul(k[i]).sum(1, true)).mul(beta[i])));
    outputs.push_back(state.mul(q[i]).sum(1).flatten());
  }
  return at::stack(outputs);
}

TEST_P(AutogradTest, DeltaNetOverAForestIsThatOfQwen35OnEachRow) {
  const DeltaNetConfig net{2, 4, 6, 5, 4};
  // Forks in mid-chunk, twice at one token, within a convolution's reach, and at a chunk's end.
  const std::vector<int32_t> offsets = {0, 140, 142, 212, 213, 216, 221, 225};
  const std::vector<int32_t> parents = {-1, 100, 140, 100, 63, 0, -1};
  const ChunkedForest forest(offsets, parents);
  const int64_t tokens = offsets.back(), channels = net.conv_size(), keys = net.key_size();
  const Matrix x = seeded_.Dense(tokens, channels + 2 * net.value_heads, 2);
  const Matrix mixed = seeded_.Dense(tokens, channels), grads = seeded_.Dense(tokens, channels);
  const ShortConvArgs conv{x.Cols(0, channels), seeded_.Dense(channels, 4), &forest, mixed};
  float decay_logs[] = {-6, -3, 0, 3};
  const DeltaRuleArgs rule{mixed.Cols(0, keys),
                           mixed.Cols(keys, keys),
                           mixed.Cols(2 * keys, net.value_size()),
                           x.Cols(channels, 4),
                           x.Cols(channels + 4, 4),
                           Matrix::Dense(decay_logs, DType::kF32, 1, 4),
                           seeded_.Dense(1, 4),
                           net.key_dim,
                           &forest,
                           seeded_.Dense(tokens, DeltaRuleScratchCols(DeviceKind::kCpu, net, true)),
                           seeded_.Dense(tokens, net.value_size())};
  const Matrix grad_out = seeded_.Dense(tokens, net.value_size());

  const at::Tensor leaf = Leaf(x);
  std::vector<at::Tensor> paths, outputs;
  for (size_t span = 0; span < parents.size(); ++span) {
    const int64_t length = offsets[span + 1] - offsets[span];
    for (int64_t token = offsets[span], last = parents[span]; token < offsets[span + 1]; ++token) {
      const at::Tensor own = leaf.narrow(0, token, 1);
      paths.push_back(last < 0 ? own : at::cat({paths[last], own}));
      last = token;
    }
    outputs.push_back(DeltaNetOfQwen35(net, paths.back(), view_(conv.weight), view_(rule.decay_log),
                                       view_(rule.decay_bias))
                          .narrow(0, -length, length));
  }
  const at::Tensor out = at::cat(outputs);
  out.backward(view_(grad_out));

  ops_.ShortConv(conv);
  ops_.DeltaRule(rule);
  ops_.DeltaRuleBackward({rule, grad_out, grads.Cols(0, keys), grads.Cols(keys, keys),
                          grads.Cols(2 * keys, net.value_size()), rule.b, rule.a});
  ops_.ShortConvBackward({conv, grads, conv.x});
  ExpectClose(rule.out, out);
  ExpectClose(x, leaf.grad());
}

INSTANTIATE_TEST_SUITE_P(TwinsAndFused, AutogradTest, testing::Bool());

}  // namespace
}  // namespace traind::engine
