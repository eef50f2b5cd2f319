// The twins of DoRA's ops.

#include "engine/ops/dora.h"
#include "engine/ops/reference/views.h"

namespace traind::engine::reference {
namespace {

void RowGains(Views view, const RowGainsArgs& args) {
  if (args.weight.present()) {
    InChunks(args.weight.rows, args.weight.cols, [&](int64_t first, int64_t count) {
      view(args.base_squares.Cols(first, count))
          .copy_(view.Float(args.weight.Rows(first, count)).square().sum(1));
    });
  }
  const at::Tensor added = view(args.products).t().mul(view.Float(args.b)).sum(1);
  const at::Tensor norms = view(args.base_squares).add(added, 2 * args.scale).clamp_min(0).sqrt();
  view(args.norms).copy_(norms);
  view(args.gains).copy_(view(args.magnitudes).div(norms).masked_fill(norms.eq(0), 1));
}

void ScaleColumns(Views view, const ScaleColumnsArgs& args) {
  InChunks(args.x.rows, args.x.cols, [&](int64_t first, int64_t count) {
    const at::Tensor x = view.Float(args.x.Rows(first, count));
    const at::Tensor out =
        args.gains.present() ? x.mul(view(args.gains).add(args.offset)) : x.mul(1 + args.offset);
    if (args.bias.present()) out.add_(view(args.bias));
    if (args.addend.present()) out.add_(view(args.addend.Rows(first, count)));
    view(args.out.Rows(first, count)).copy_(out);
  });
}

void ScaleColumnsBackward(Views view, const ScaleColumnsBackwardArgs& args) {
  const at::Tensor norms = view(args.norms);
  InChunks(args.x.rows, args.x.cols, [&](int64_t first, int64_t count) {
    const at::Tensor x = view(args.x.Rows(first, count));
    const at::Tensor grad = view.Float(args.grad_out.Rows(first, count));
    view(args.grad_magnitudes).add_(grad.mul(x).sum(0).div(norms).masked_fill(norms.eq(0), 0));
    x.copy_(grad.mul(view(args.gains)));
  });
}

}  // namespace

void AddDora(Views view, Ops& ops) {
  ops.RowGains = std::bind_front(RowGains, view);
  ops.ScaleColumns = std::bind_front(ScaleColumns, view);
  ops.ScaleColumnsBackward = std::bind_front(ScaleColumnsBackward, view);
}

}  // namespace traind::engine::reference
