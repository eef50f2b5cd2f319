// The twins of the ops within a block, but for those of attention and the MLP.

#include <ATen/Parallel.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/cat.h>

#include "engine/ops/dropout_mask.h"
#include "engine/ops/reference/expand.h"
#include "engine/ops/reference/reference_ops.h"
#include "engine/ops/reference/views.h"

namespace traind::engine {
namespace reference {
namespace {

// Adds left · right to `sum`.
void AddProduct(Views view, const Matrix& left, const Matrix& right, const at::Tensor& sum) {
  InChunks(left.cols, std::max(left.rows, right.cols), [&](int64_t first, int64_t count) {
    sum.addmm_(view.Float(left.Cols(first, count)), view.Float(right.Rows(first, count)));
  });
}

void Multiply(Views view, const MultiplyArgs& args) {
  InChunks(args.out.rows, args.out.cols, [&](int64_t first, int64_t count) {
    const at::Tensor out = view(args.out.Rows(first, count));
    const at::Tensor sum = out.new_zeros(out.sizes(), at::kFloat);
    AddProduct(view, args.main.left.Rows(first, count), args.main.right, sum);
    for (const auto& [factors, first_col] : args.low_rank) {
      AddProduct(view, factors.left.Rows(first, count), factors.right,
                 sum.narrow(1, first_col, factors.right.cols));
    }
    sum.mul_(args.scale);
    if (args.bias.present()) sum.add_(view(args.bias));
    if (args.addend.present()) sum.add_(view(args.addend.Rows(first, count)));
    out.copy_(sum);
  });
}

// [rows, groups, width]
at::Tensor Groups(Views view, const Matrix& matrix, int64_t width) {
  return view.Float(matrix).unflatten(1, {-1, width});
}

at::Tensor InverseRms(const at::Tensor& x, float epsilon) {
  return x.square().mean(-1, true).add(epsilon).rsqrt();
}

at::Tensor Centred(const at::Tensor& x, bool centres) {
  return centres ? x.sub(x.mean(-1, true)) : x;
}

template <typename Args>
at::Tensor WeightOf(Views view, const Args& args) {
  const at::Tensor stored = args.weight.present()
                                ? view.Float(args.weight)
                                : view(args.x).new_zeros({1, args.weight.cols}, at::kFloat);
  return stored.add(args.weight_offset);
}

void Normalise(Views view, const NormArgs& args, bool centres, const Matrix& bias) {
  const at::Tensor weight = WeightOf(view, args);
  InChunks(args.x.rows, args.x.cols, [&](int64_t first, int64_t count) {
    const at::Tensor x =
        Centred(Groups(view, args.x.Rows(first, count), args.weight.cols), centres);
    const at::Tensor groups = x.mul(InverseRms(x, args.epsilon)).mul(weight);
    if (bias.present()) groups.add_(view(bias));
    const at::Tensor out = groups.flatten(1);
    if (args.addend.present()) out.add_(view(args.addend.Rows(first, count)));
    view(args.out.Rows(first, count)).copy_(out);
  });
}

void NormBackward(Views view, bool centres, const NormBackwardArgs& args) {
  const at::Tensor weight = WeightOf(view, args);
  InChunks(args.x.rows, args.x.cols, [&](int64_t first, int64_t count) {
    const at::Tensor x =
        Centred(Groups(view, args.x.Rows(first, count), args.weight.cols), centres);
    const at::Tensor scale = InverseRms(x, args.epsilon);
    const at::Tensor unit = x.mul(scale);
    const at::Tensor grad =
        Groups(view, args.grad_out.Rows(first, count), args.weight.cols).mul(weight);
    const at::Tensor out =
        Centred(grad.sub(unit.mul(grad.mul(unit).mean(-1, true))), centres).mul(scale).flatten(1);
    if (args.addend.present()) out.add_(view(args.addend.Rows(first, count)));
    view(args.grad_x.Rows(first, count)).copy_(out);
  });
}

void Rope(Views view, const RopeArgs& args) {
  InChunks(args.x.rows, args.x.cols, [&](int64_t first, int64_t count) {
    const at::Tensor positions = view.Indices(args.positions.Cols(first, count));
    const auto angles = view(args.table).index_select(0, positions).unsqueeze(1).chunk(2, -1);
    const at::Tensor& cosine = angles[0];
    const at::Tensor sine = args.inverse ? angles[1].neg() : angles[1];
    const at::Tensor turning = view(args.x.Rows(first, count))
                                   .unflatten(1, {-1, args.HeadWidth()})
                                   .narrow(2, 0, args.table.cols);
    const auto x = turning.to(at::kFloat).chunk(2, -1);
    turning.copy_(
        at::cat({x[0].mul(cosine).sub(x[1].mul(sine)), x[1].mul(cosine).add(x[0].mul(sine))}, -1));
  });
}

void Add(Views view, const AddArgs& args) {
  InChunks(args.out.rows, args.out.cols, [&](int64_t first, int64_t count) {
    view(args.out.Rows(first, count))
        .copy_(view.Float(args.left.Rows(first, count)).add(view(args.right.Rows(first, count))));
  });
}

void Scale(Views view, const ScaleArgs& args) {
  InChunks(args.out.rows, args.out.cols, [&](int64_t first, int64_t count) {
    const at::Tensor out = view.Float(args.x.Rows(first, count)).mul(args.scale);
    if (args.factor.present()) out.mul_(view(args.factor));
    view(args.out.Rows(first, count)).copy_(out);
  });
}

void Dropout(Views view, const DropoutArgs& args) {
  InChunks(args.x.rows, 2 * args.x.cols, [&](int64_t first, int64_t count) {
    const at::Tensor keys = view.Indices(args.token_keys.Cols(first, count)).unsqueeze(1);
    const at::Tensor columns =
        at::arange(args.x.cols, keys.options()).add(int64_t{args.module_key});
    const at::Tensor dropped = ScrambleAll(keys.bitwise_xor(ScrambleAll(columns)))
                                   .lt(int64_t{DropoutThreshold(args.probability)});
    const at::Tensor out =
        view.Float(args.x.Rows(first, count)).masked_fill(dropped, 0).div(1 - args.probability);
    if (args.addend.present()) out.add_(view(args.addend.Rows(first, count)));
    view(args.out.Rows(first, count)).copy_(out);
  });
}

void Copy(Views view, const CopyArgs& args) {
  const at::Tensor from = view(args.from);
  const at::Tensor to = view(args.to);
  const auto converted = [&](const at::Tensor& rows) {
    return (args.scale == 1 ? rows : rows.to(at::kFloat).mul(args.scale)).to(to.dtype());
  };
  if (args.mode == CopyArgs::Mode::kAll) {
    InChunks(args.to.rows, args.to.cols, [&](int64_t first, int64_t count) {
      const at::Tensor rows = from.narrow(0, first, count);
      to.narrow(0, first, count).copy_(args.scale == 1 ? rows : converted(rows));
    });
    return;
  }
  if (args.mode == CopyArgs::Mode::kScatter) to.zero_();
  InChunks(args.indices.cols, args.to.cols, [&](int64_t first, int64_t count) {
    const at::Tensor indices = view.Indices(args.indices.Cols(first, count)).sub(args.first_index);
    if (args.mode == CopyArgs::Mode::kScatter) {
      to.index_copy_(0, indices, converted(from.narrow(0, first, count)));
      return;
    }
    const at::Tensor inside = indices.clamp(0, args.from.rows - 1);
    const at::Tensor rows = to.narrow(0, first, count);
    rows.copy_(
        converted(from.index_select(0, inside)).where(inside.eq(indices).unsqueeze(1), rows));
  });
}

}  // namespace

void AddLayerOps(Views view, Ops& ops) {
  ops.Multiply = std::bind_front(Multiply, view);
  ops.RmsNorm = [view](const NormArgs& args) { Normalise(view, args, false, {}); };
  ops.RmsNormBackward = std::bind_front(NormBackward, view, false);
  ops.LayerNorm = [view](const LayerNormArgs& args) { Normalise(view, args, true, args.bias); };
  ops.LayerNormBackward = std::bind_front(NormBackward, view, true);
  ops.Rope = std::bind_front(Rope, view);
  ops.Add = std::bind_front(Add, view);
  ops.Scale = std::bind_front(Scale, view);
  ops.Dropout = std::bind_front(Dropout, view);
  ops.Copy = std::bind_front(Copy, view);
}

}  // namespace reference

Ops ReferenceOps(DeviceKind device, int threads) {
  at::set_num_threads(threads);
  const reference::Views view(device);
  Ops ops;
  reference::AddLayerOps(view, ops);
  reference::AddMlpOps(view, ops);
  reference::AddAttention(view, ops);
  reference::AddShortConv(view, ops);
  reference::AddDeltaRule(view, ops);
  reference::AddTrainingOps(view, ops);
  reference::AddChooseTokens(view, ops);
  reference::AddAdafactor(view, ops);
  reference::AddDora(view, ops);
  reference::AddExpand(view, ops);
  return ops;
}

}  // namespace traind::engine
