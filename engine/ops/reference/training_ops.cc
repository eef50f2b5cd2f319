// The twins of the loss and of the optimizer.

#include <ATen/ops/arange.h>

#include <cmath>
#include <limits>

#include "engine/ops/reference/views.h"

namespace traind::engine::reference {
namespace {

// Whether each of a slice's logits is its token's target.
at::Tensor IsTarget(const at::Tensor& targets, int64_t first_id, int64_t width) {
  return at::arange(first_id, first_id + width, targets.options()).eq(targets.unsqueeze(1));
}

void SoftmaxSlice(Views view, const SoftmaxSliceArgs& args) {
  if (args.first_id == 0) {
    view(args.state).zero_().select(1, kMaxLogit).fill_(std::numeric_limits<float>::lowest());
  }
  InChunks(args.logits.rows, args.logits.cols, [&](int64_t first, int64_t count) {
    const at::Tensor logits = Capped(view.Float(args.logits.Rows(first, count)), args.soft_cap);
    const auto state = view(args.state.Rows(first, count)).split(1, 1);
    const at::Tensor targets = view.Indices(args.targets.Cols(first, count));
    const at::Tensor others = IsTarget(targets, args.first_id, args.logits.cols).logical_not();
    state[kTargetLogit].add_(logits.masked_fill(others, 0).sum(1, true));
    const at::Tensor largest = logits.amax(1, true).maximum(state[kMaxLogit]);
    const at::Tensor correction = state[kMaxLogit].sub(largest).exp();
    const at::Tensor exps = logits.sub(largest).exp();
    state[kSumOfExps].mul_(correction).add_(exps.sum(1, true));
    state[kMaxLogit].copy_(largest);
    view(args.logits.Rows(first, count)).copy_(ThroughCap(exps, logits, args.soft_cap));
    if (args.weighted_rows.present() && args.first_id > 0) {
      view(args.weighted_rows.Rows(first, count)).mul_(correction);
    }
  });
}

void FinishLoss(Views view, const FinishLossArgs& args) {
  const auto state = view(args.state).split(1, 1);
  view(args.losses)
      .copy_(state[kMaxLogit].sub(state[kTargetLogit]).add(state[kSumOfExps].log()).t());
  if (args.hits.present()) view(args.hits).copy_(state[kTargetLogit].ge(state[kMaxLogit]).t());
  if (!args.grad.present()) return;
  InChunks(args.grad.rows, args.grad.cols, [&](int64_t first, int64_t count) {
    const at::Tensor mean_row =
        view(args.weighted_rows.Rows(first, count)).div(state[kSumOfExps].narrow(0, first, count));
    const at::Tensor target_row =
        ThroughCap(view(args.target_rows.Rows(first, count)),
                   state[kTargetLogit].narrow(0, first, count), args.soft_cap);
    view(args.grad.Rows(first, count))
        .copy_(mean_row.sub(target_row).mul(view(args.weights.Cols(first, count)).t()));
  });
}

void LogitGradient(Views view, const LogitGradientArgs& args) {
  InChunks(args.logits.rows, args.logits.cols, [&](int64_t first, int64_t count) {
    const auto state = view(args.state.Rows(first, count)).split(1, 1);
    const at::Tensor targets = view.Indices(args.targets.Cols(first, count));
    const at::Tensor logits = Capped(view.Float(args.logits.Rows(first, count)), args.soft_cap);
    const at::Tensor softmax = logits.sub(state[kMaxLogit]).exp().div(state[kSumOfExps]);
    const at::Tensor one_hot = IsTarget(targets, args.first_id, args.logits.cols).to(at::kFloat);
    view(args.logits.Rows(first, count))
        .copy_(ThroughCap(softmax.sub(one_hot), logits, args.soft_cap)
                   .mul(view(args.weights.Cols(first, count)).t()));
  });
}

at::Tensor Part(Views view, const Matrix& flat, Segment segment) {
  return view(flat.Cols(segment.offset, segment.size));
}

void SquaredNorms(Views view, const SquaredNormsArgs& args) {
  for (int64_t index = 0; const Segment segment : args.segments.host) {
    view(args.out.Cols(index++, 1)).copy_(Part(view, args.flat, segment).square().sum());
  }
}

void AdamW(Views view, const AdamWArgs& args) {
  const double norm = std::sqrt(view(args.grad_squares).sum(at::kDouble).item<double>());
  if (!std::isfinite(norm)) return;
  const double clip =
      args.max_grad_norm > 0 ? std::min(1.0, args.max_grad_norm / (norm + kClipEpsilon)) : 1;
  const auto step = static_cast<double>(args.step);
  for (int64_t index = 0; const Segment segment : args.segments.host) {
    const at::Tensor values = Part(view, args.values, segment);
    const at::Tensor grads = Part(view, args.grads, segment).mul_(clip);
    const at::Tensor mean =
        Part(view, args.first_moments, segment).lerp_(grads, 1 - args.adam.beta1);
    const at::Tensor variance = Part(view, args.second_moments, segment)
                                    .mul_(args.adam.beta2)
                                    .addcmul_(grads, grads, 1 - args.adam.beta2);
    const at::Tensor spread =
        variance.sqrt().div(std::sqrt(1 - std::pow(args.adam.beta2, step))).add(args.adam.epsilon);
    const double rate = double{args.learning_rate} * segment.rate_scale;
    const at::Tensor after =
        values.mul(1 - rate * args.weight_decay)
            .addcdiv(mean, spread, -rate / (1 - std::pow(args.adam.beta1, step)));
    view(args.delta_squares.Cols(index++, 1)).copy_(after.sub(values).square().sum());
    values.copy_(after);
    grads.zero_();
  }
}

void ProductNorms(Views view, const ProductNormsArgs& args) {
  for (int64_t pair = 0; pair < std::ssize(args.segments.host) / 2; ++pair) {
    const int64_t stacked = args.segments.host[2 * pair].stacked;
    const at::Tensor a =
        Part(view, args.values, args.segments.host[2 * pair]).view({stacked, args.r, -1});
    const at::Tensor b = Part(view, args.values, args.segments.host[2 * pair + 1])
                             .view({-1, stacked, args.r})
                             .transpose(0, 1);
    view(args.out.Cols(pair, 1)).copy_(b.mT().bmm(b).mul(a.bmm(a.mT())).sum());
  }
}

}  // namespace

void AddTrainingOps(Views view, Ops& ops) {
  ops.SoftmaxSlice = std::bind_front(SoftmaxSlice, view);
  ops.FinishLoss = std::bind_front(FinishLoss, view);
  ops.LogitGradient = std::bind_front(LogitGradient, view);
  ops.SquaredNorms = std::bind_front(SquaredNorms, view);
  ops.AdamW = std::bind_front(AdamW, view);
  ops.ProductNorms = std::bind_front(ProductNorms, view);
}

}  // namespace traind::engine::reference
