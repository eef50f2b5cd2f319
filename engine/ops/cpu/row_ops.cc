// Ops that treat each token's row alone, in one pass over memory.

#include <algorithm>
#include <cmath>
#include <cstring>

#include "engine/ops/cpu/cpu_ops.h"
#include "engine/ops/dropout_mask.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "engine/ops/cpu/row_ops.cc"
#include <hwy/foreach_target.h>

#include "engine/ops/cpu/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace traind::engine::cpu::HWY_NAMESPACE {
namespace {

// A norm's weight with its offset, in fp32, and after it any bias.
const float* Widen(const Matrix& weight, float offset, const Matrix& bias, ThreadPool& pool) {
  float* wide = pool.shared().Floats(2 * weight.cols);
  std::fill_n(wide, weight.cols, 0.f);
  if (weight.present()) ReadRow(weight, 0, wide);
  if (offset != 0) {
    ForLanes(weight.cols,
             [&](auto at) HWY_ATTR { at.Store(hn::Add(at.Load(wide), Splat(offset)), wide); });
  }
  if (bias.present()) ReadRow(bias, 0, wide + weight.cols);
  return wide;
}

// Values that are normalised together. A layer norm reads them less their mean.
template <bool kCentres>
struct NormGroup {
  HWY_INLINE NormGroup(const float* values, int64_t width, float epsilon) : x(values) {
    const auto count = static_cast<float>(width);
    if (kCentres) {
      Floats sum = hn::Zero(kFloat);
      ForLanes(width, [&](auto at) HWY_ATTR { sum = hn::Add(sum, at.Load(x)); });
      mean = hn::ReduceSum(kFloat, sum) / count;
    }
    Floats squares = hn::Zero(kFloat);
    ForLanes(width, [&](auto at) HWY_ATTR { squares = hn::MulAdd(Load(at), Load(at), squares); });
    scale = 1 / std::sqrt(hn::ReduceSum(kFloat, squares) / count + epsilon);
  }

  template <bool kWhole>
  HWY_INLINE Floats Load(Lanes<kWhole> at) const {
    return kCentres ? at.Pad(hn::Sub(at.Load(x), Splat(mean)), 0) : at.Load(x);
  }

  const float* x;
  float mean = 0;
  float scale = 0;
};

template <bool kCentres>
void Normalise(ThreadPool& pool, const NormArgs& args, const Matrix& bias) {
  const float* weight = Widen(args.weight, args.weight_offset, bias, pool);
  const int64_t width = args.weight.cols;
  ForEachRow(pool, args.x, [&](int64_t row) HWY_ATTR {
    for (int64_t first = 0; first < args.x.cols; first += width) {
      const NormGroup<kCentres> x(args.x.row<float>(row) + first, width, args.epsilon);
      const float* addend = args.addend.present() ? args.addend.row<float>(row) + first : nullptr;
      float* out = args.out.row<float>(row) + first;
      ForLanes(width, [&](auto at) HWY_ATTR {
        Floats value = hn::Mul(hn::Mul(x.Load(at), Splat(x.scale)), at.Load(weight));
        if (kCentres && bias.present()) value = hn::Add(value, at.Load(weight + width));
        at.Store(addend ? hn::Add(value, at.Load(addend)) : value, out);
      });
    }
  });
}

template <bool kCentres>
void NormBackward(ThreadPool& pool, const NormBackwardArgs& args) {
  const float* weight = Widen(args.weight, args.weight_offset, {}, pool);
  const int64_t width = args.weight.cols;
  const auto count = static_cast<float>(width);
  ForEachRow(pool, args.x, [&](int64_t row) HWY_ATTR {
    for (int64_t first = 0; first < args.x.cols; first += width) {
      const NormGroup<kCentres> x(args.x.row<float>(row) + first, width, args.epsilon);
      const float* grad = args.grad_out.row<float>(row) + first;
      const float* addend = args.addend.present() ? args.addend.row<float>(row) + first : nullptr;
      float* out = args.grad_x.row<float>(row) + first;
      Floats along_x = hn::Zero(kFloat);
      ForLanes(width, [&](auto at) HWY_ATTR {
        along_x = hn::MulAdd(hn::Mul(at.Load(grad), at.Load(weight)), x.Load(at), along_x);
      });
      const Floats pull = Splat(hn::ReduceSum(kFloat, along_x) * x.scale * x.scale / count);
      const Floats mean_grad = Splat(kCentres ? Dot(grad, weight, width) / count : 0);
      ForLanes(width, [&](auto at) HWY_ATTR {
        Floats value = hn::NegMulAdd(x.Load(at), pull, hn::Mul(at.Load(grad), at.Load(weight)));
        if (kCentres) value = hn::Sub(value, mean_grad);
        at.Store(hn::MulAdd(value, Splat(x.scale), addend ? at.Load(addend) : Splat(0)), out);
      });
    }
  });
}

void CopyRow(const CopyArgs& args, int64_t from, int64_t to) {
  if (args.to.dtype == DType::kF32) {
    ReadRow(args.from, from, args.to.row<float>(to));
    if (args.scale != 1) Scale(args.to.row<float>(to), args.to.cols, args.scale);
    return;
  }
  ConvertElements(args.from.Rows(from, 1).data, args.from.dtype, args.to.Rows(to, 1).data,
                  args.to.dtype, args.to.cols);
}

}  // namespace

void RmsNorm(ThreadPool& pool, const NormArgs& args) { Normalise<false>(pool, args, {}); }
void RmsNormBackward(ThreadPool& pool, const NormBackwardArgs& args) {
  NormBackward<false>(pool, args);
}
void LayerNorm(ThreadPool& pool, const LayerNormArgs& args) {
  Normalise<true>(pool, args, args.bias);
}
void LayerNormBackward(ThreadPool& pool, const NormBackwardArgs& args) {
  NormBackward<true>(pool, args);
}

void Rope(ThreadPool& pool, const RopeArgs& args) {
  const int64_t half = args.table.cols / 2;
  const float direction = args.inverse ? -1 : 1;
  ForEachRow(pool, args.x, [&](int64_t row) HWY_ATTR {
    const float* angles = args.table.row<float>(args.positions.row<int32_t>(0)[row]);
    for (int64_t head = 0; head < args.x.cols; head += args.HeadWidth()) {
      float* x = args.x.row<float>(row) + head;
      ForLanes(half, [&](auto at) HWY_ATTR {
        const Floats cosine = at.Load(angles);
        const Floats sine = hn::Mul(at.Load(angles + half), Splat(direction));
        const Floats first = at.Load(x);
        const Floats second = at.Load(x + half);
        at.Store(hn::NegMulAdd(second, sine, hn::Mul(first, cosine)), x);
        at.Store(hn::MulAdd(first, sine, hn::Mul(second, cosine)), x + half);
      });
    }
  });
}

void AddSinks(ThreadPool& pool, const AddSinksArgs& args) {
  const float* sinks = Widen(args.sinks, 0, {}, pool);
  const int64_t head_dim = args.out.cols / args.sinks.cols;
  ForEachRow(pool, args.out, [&](int64_t row) HWY_ATTR {
    for (int64_t head = 0; head < args.sinks.cols; ++head) {
      float& log_sum = args.log_sums.row<float>(head)[row];
      const float lead = log_sum - sinks[head], lesser = std::exp(-std::abs(lead));
      Scale(args.out.row<float>(row) + head * head_dim, head_dim,
            (lead > 0 ? 1 : lesser) / (1 + lesser));
      log_sum = std::max(log_sum, sinks[head]) + std::log1p(lesser);
    }
  });
}

void Add(ThreadPool& pool, const AddArgs& args) {
  ForEachRow(pool, args.out, [&](int64_t row) HWY_ATTR {
    const float *left = args.left.row<float>(row), *right = args.right.row<float>(row);
    float* out = args.out.row<float>(row);
    ForLanes(args.out.cols,
             [&](auto at) HWY_ATTR { at.Store(hn::Add(at.Load(left), at.Load(right)), out); });
  });
}

void ScaleRows(ThreadPool& pool, const ScaleArgs& args) {
  const float factor = args.scale * FactorAt(args.factor, 0);
  ForEachRow(pool, args.out, [&](int64_t row) HWY_ATTR {
    const float* x = args.x.row<float>(row);
    float* out = args.out.row<float>(row);
    ForLanes(args.out.cols,
             [&](auto at) HWY_ATTR { at.Store(hn::Mul(at.Load(x), Splat(factor)), out); });
  });
}

void Dropout(ThreadPool& pool, const DropoutArgs& args) {
  const uint32_t threshold = DropoutThreshold(args.probability);
  const float scale = 1 / (1 - args.probability);
  ForEachRow(pool, args.x, [&](int64_t row) HWY_ATTR {
    const auto token_key = hn::Set(kWord, args.token_keys.row<uint32_t>(0)[row]);
    ForLanes(args.x.cols, [&](auto at) HWY_ATTR {
      const auto columns = hn::Iota(kWord, args.module_key + static_cast<uint32_t>(at.offset));
      const auto bits = ScrambleLanes(hn::Xor(token_key, ScrambleLanes(columns)));
      const auto dropped = hn::RebindMask(kFloat, hn::Lt(bits, hn::Set(kWord, threshold)));
      const Floats kept = hn::IfThenZeroElse(dropped, at.Load(args.x.row<float>(row)));
      const Floats addend = args.addend.present() ? at.Load(args.addend.row<float>(row)) : Splat(0);
      at.Store(hn::MulAdd(kept, Splat(scale), addend), args.out.row<float>(row));
    });
  });
}

void Copy(ThreadPool& pool, const CopyArgs& args) {
  const int32_t* indices = args.indices.row<int32_t>(0);
  switch (args.mode) {
    case CopyArgs::Mode::kAll:
      return ForEachRow(pool, args.to, [&](int64_t row) HWY_ATTR { CopyRow(args, row, row); });
    case CopyArgs::Mode::kGather:
      return ForEachRow(pool, args.to, [&](int64_t row) HWY_ATTR {
        const int64_t from = indices[row] - args.first_index;
        if (from >= 0 && from < args.from.rows) CopyRow(args, from, row);
      });
    case CopyArgs::Mode::kScatter:
      ForEachRow(pool, args.to, [&](int64_t row) HWY_ATTR {
        std::memset(args.to.Rows(row, 1).data, 0, args.to.Top(1).bytes());
      });
      return ForEachRow(pool, args.from,
                        [&](int64_t row) HWY_ATTR { CopyRow(args, row, indices[row]); });
  }
}

}  // namespace traind::engine::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace traind::engine::cpu {

HWY_EXPORT(RmsNorm);
HWY_EXPORT(RmsNormBackward);
HWY_EXPORT(LayerNorm);
HWY_EXPORT(LayerNormBackward);
HWY_EXPORT(Rope);
HWY_EXPORT(AddSinks);
HWY_EXPORT(Add);
HWY_EXPORT(ScaleRows);
HWY_EXPORT(Dropout);
HWY_EXPORT(Copy);

void AddRowOps(ThreadPool& pool, Ops& ops) {
  ops.RmsNorm = std::bind_front(HWY_DYNAMIC_POINTER(RmsNorm), std::ref(pool));
  ops.RmsNormBackward = std::bind_front(HWY_DYNAMIC_POINTER(RmsNormBackward), std::ref(pool));
  ops.LayerNorm = std::bind_front(HWY_DYNAMIC_POINTER(LayerNorm), std::ref(pool));
  ops.LayerNormBackward = std::bind_front(HWY_DYNAMIC_POINTER(LayerNormBackward), std::ref(pool));
  ops.Rope = std::bind_front(HWY_DYNAMIC_POINTER(Rope), std::ref(pool));
  ops.AddSinks = std::bind_front(HWY_DYNAMIC_POINTER(AddSinks), std::ref(pool));
  ops.Add = std::bind_front(HWY_DYNAMIC_POINTER(Add), std::ref(pool));
  ops.Scale = std::bind_front(HWY_DYNAMIC_POINTER(ScaleRows), std::ref(pool));
  ops.Dropout = std::bind_front(HWY_DYNAMIC_POINTER(Dropout), std::ref(pool));
  ops.Copy = std::bind_front(HWY_DYNAMIC_POINTER(Copy), std::ref(pool));
}

}  // namespace traind::engine::cpu
#endif
