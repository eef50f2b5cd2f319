// The twins of the short convolution: a chunk at a time, after the inputs that lead to it.

#include <ATen/ops/cat.h>

#include <vector>

#include "engine/ops/delta_net.h"
#include "engine/ops/reference/views.h"
#include "engine/ops/sampling.h"

namespace traind::engine::reference {
namespace {

// The width - 1 tokens before `token` on its path, in order. Those before its root are -1.
std::vector<int64_t> TokensBefore(const ShortConvArgs& args, int64_t token) {
  std::vector<int64_t> before(args.weight.cols - 1);
  for (auto place = before.rbegin(); place != before.rend(); ++place) {
    *place = token = token < 0 ? -1 : args.forest->at(kPreviousToken, token);
  }
  return before;
}

// For all but the first width - 1 inputs.
at::Tensor SumOfTaps(const at::Tensor& inputs, const at::Tensor& weight) {
  const int64_t width = weight.size(1), count = inputs.size(0) - (width - 1);
  const at::Tensor sum = inputs.new_zeros({count, inputs.size(1)});
  for (int64_t tap = 0; tap < width; ++tap) {
    sum.addcmul_(inputs.narrow(0, tap, count), weight.select(1, tap));
  }
  return sum;
}

at::Tensor Convolved(Views view, const ShortConvArgs& args, Range tokens) {
  const at::Tensor x = view(args.x);
  const int64_t width = args.weight.cols, count = tokens.size();
  const at::Tensor inputs = x.new_zeros({width - 1 + count, args.x.cols}, at::kFloat);
  for (int64_t row = 0; const int64_t token : TokensBefore(args, tokens.first)) {
    if (token >= 0) inputs[row].copy_(x[token]);
    ++row;
  }
  inputs.narrow(0, width - 1, count).copy_(x.narrow(0, tokens.first, count));
  return SumOfTaps(inputs, view.Float(args.weight));
}

std::vector<Range> ChunksInOrder(const ChunkedForest& forest) {
  std::vector<Range> chunks;
  for (int64_t chunk = 0; chunk < forest.at(kTreeOffsets, forest.trees()); ++chunk) {
    chunks.push_back(forest.TokensOf(chunk));
  }
  return chunks;
}

void ShortConv(Views view, const ShortConvArgs& args) {
  for (const Range tokens : ChunksInOrder(*args.forest)) {
    const at::Tensor sum = Convolved(view, args, tokens);
    view(RowsOf(args.out, tokens)).copy_(sum.sigmoid().mul(sum));
  }
}

void CachedShortConv(Views view, const CachedShortConvArgs& args) {
  const int64_t kept = args.weight.cols - 1;
  for (const CachedSpan& span : args.spans.host) {
    const at::Tensor history = view(args.history)[span.slot].view({kept, args.x.cols});
    if (span.cached == 0) history.zero_();
    InChunks(span.count, args.x.cols, [&](int64_t done, int64_t count) {
      const at::Tensor inputs = at::cat({history, view(args.x.Rows(span.first + done, count))});
      const at::Tensor sum = SumOfTaps(inputs.to(at::kFloat), view.Float(args.weight));
      view(args.out.Rows(span.first + done, count)).copy_(sum.sigmoid().mul(sum));
      history.copy_(inputs.narrow(0, count, kept));
    });
  }
}

void ShortConvBackward(Views view, const ShortConvBackwardArgs& backward) {
  const ShortConvArgs& args = backward.forward;
  const std::vector<Range> chunks = ChunksInOrder(*args.forest);
  for (const Range tokens : chunks) {
    const at::Tensor sum = Convolved(view, args, tokens), sigmoid = sum.sigmoid();
    const at::Tensor grad = view(RowsOf(backward.grad_out, tokens));
    grad.copy_(sigmoid.add(sigmoid.mul(sum).mul(sigmoid.neg().add(1))).mul(grad));
  }
  const int64_t width = args.weight.cols;
  InChunks(args.x.cols, args.x.rows, [&](int64_t first, int64_t channels) {
    const at::Tensor weight = view.Float(args.weight.Rows(first, channels));
    const at::Tensor grads = view.Float(backward.grad_out.Cols(first, channels));
    const at::Tensor grad_x = grads.new_zeros(grads.sizes());
    for (const Range tokens : chunks) {
      const int64_t count = tokens.size();
      const at::Tensor grad_inputs = grads.new_zeros({width - 1 + count, channels});
      for (int64_t tap = 0; tap < width; ++tap) {
        grad_inputs.narrow(0, tap, count)
            .addcmul_(grads.narrow(0, tokens.first, count), weight.select(1, tap));
      }
      grad_x.narrow(0, tokens.first, count).add_(grad_inputs.narrow(0, width - 1, count));
      for (int64_t row = 0; const int64_t token : TokensBefore(args, tokens.first)) {
        if (token >= 0) grad_x[token].add_(grad_inputs[row]);
        ++row;
      }
    }
    view(backward.grad_x.Cols(first, channels)).copy_(grad_x);
  });
}

}  // namespace

void AddShortConv(Views view, Ops& ops) {
  ops.ShortConv = std::bind_front(ShortConv, view);
  ops.CachedShortConv = std::bind_front(CachedShortConv, view);
  ops.ShortConvBackward = std::bind_front(ShortConvBackward, view);
}

}  // namespace traind::engine::reference
