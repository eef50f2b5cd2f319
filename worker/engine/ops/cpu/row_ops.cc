// Ops that treat each token's row alone, in one pass over memory.

#include <cmath>
#include <cstring>

#include "worker/engine/ops/cpu/cpu_ops.h"
#include "worker/engine/ops/dropout_mask.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "worker/engine/ops/cpu/row_ops.cc"
#include <hwy/foreach_target.h>

#include "worker/engine/ops/cpu/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace traind::engine::cpu::HWY_NAMESPACE {
namespace {

const float* Widen(const Matrix& weight, ThreadPool& pool) {
  float* wide = pool.shared().Floats(weight.cols);
  ReadRow(weight, 0, wide);
  return wide;
}

HWY_INLINE float InverseRms(const float* x, int64_t width, float epsilon) {
  return 1 / std::sqrt(Dot(x, x, width) / static_cast<float>(width) + epsilon);
}

HWY_INLINE Floats Sigmoid(Floats x) {
  return hn::Div(Splat(1), hn::Add(Splat(1), Exp(hn::Neg(x))));
}

HWY_INLINE hn::Vec<decltype(kWord)> ScrambleLanes(hn::Vec<decltype(kWord)> bits) {
  bits = hn::Mul(hn::Xor(bits, hn::ShiftRight<16>(bits)), hn::Set(kWord, 0x85ebca6bU));
  bits = hn::Mul(hn::Xor(bits, hn::ShiftRight<13>(bits)), hn::Set(kWord, 0xc2b2ae35U));
  return hn::Xor(bits, hn::ShiftRight<16>(bits));
}

void CopyRow(const CopyArgs& args, int64_t from, int64_t to) {
  if (args.to.dtype == DType::kF32) return ReadRow(args.from, from, args.to.row<float>(to));
  ConvertElements(args.from.Rows(from, 1).data, args.from.dtype, args.to.Rows(to, 1).data,
                  args.to.dtype, args.to.cols);
}

}  // namespace

void RmsNorm(ThreadPool& pool, const NormArgs& args) {
  const float* weight = Widen(args.weight, pool);
  const int64_t width = args.weight.cols;
  ForEachRow(pool, args.x, [&](int64_t row) HWY_ATTR {
    for (int64_t group = 0; group < args.x.cols; group += width) {
      const float* x = args.x.row<float>(row) + group;
      float* out = args.out.row<float>(row) + group;
      const Floats scale = Splat(InverseRms(x, width, args.epsilon));
      ForLanes(width, [&](auto at) HWY_ATTR {
        at.Store(hn::Mul(hn::Mul(at.Load(x), scale), at.Load(weight)), out);
      });
    }
  });
}

void RmsNormBackward(ThreadPool& pool, const NormBackwardArgs& args) {
  const float* weight = Widen(args.weight, pool);
  const int64_t width = args.weight.cols;
  ForEachRow(pool, args.x, [&](int64_t row) HWY_ATTR {
    for (int64_t group = 0; group < args.x.cols; group += width) {
      const float* x = args.x.row<float>(row) + group;
      const float* grad = args.grad_out.row<float>(row) + group;
      const float* addend = args.addend.present() ? args.addend.row<float>(row) + group : nullptr;
      float* out = args.grad_x.row<float>(row) + group;
      const float scale = InverseRms(x, width, args.epsilon);
      Floats along_x = hn::Zero(kFloat);
      ForLanes(width, [&](auto at) HWY_ATTR {
        along_x = hn::MulAdd(hn::Mul(at.Load(grad), at.Load(weight)), at.Load(x), along_x);
      });
      const Floats pull =
          Splat(hn::ReduceSum(kFloat, along_x) * scale * scale / static_cast<float>(width));
      ForLanes(width, [&](auto at) HWY_ATTR {
        const Floats value =
            hn::NegMulAdd(at.Load(x), pull, hn::Mul(at.Load(grad), at.Load(weight)));
        at.Store(hn::MulAdd(value, Splat(scale), addend ? at.Load(addend) : Splat(0)), out);
      });
    }
  });
}

void Rope(ThreadPool& pool, const RopeArgs& args) {
  const int64_t half = args.table.cols / 2;
  const float direction = args.inverse ? -1 : 1;
  ForEachRow(pool, args.x, [&](int64_t row) HWY_ATTR {
    const float* angles = args.table.row<float>(args.positions.row<int32_t>(0)[row]);
    for (int64_t head = 0; head < args.x.cols; head += 2 * half) {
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

void Gate(ThreadPool& pool, const GateArgs& args) {
  ForEachRow(pool, args.out, [&](int64_t row) HWY_ATTR {
    const float* gates = args.gate_up.row<float>(row);
    const float* ups = gates + args.out.cols;
    float* out = args.out.row<float>(row);
    ForLanes(args.out.cols, [&](auto at) HWY_ATTR {
      const Floats gate = at.Load(gates);
      at.Store(hn::Mul(hn::Mul(gate, Sigmoid(gate)), at.Load(ups)), out);
    });
  });
}

void GateBackward(ThreadPool& pool, const GateBackwardArgs& args) {
  ForEachRow(pool, args.grad_out, [&](int64_t row) HWY_ATTR {
    float* gates = args.gate_up.row<float>(row);
    float* ups = gates + args.grad_out.cols;
    float* grads = args.grad_out.row<float>(row);
    ForLanes(args.grad_out.cols, [&](auto at) HWY_ATTR {
      const Floats gate = at.Load(gates);
      const Floats up = at.Load(ups);
      const Floats grad = at.Load(grads);
      const Floats sigmoid = Sigmoid(gate);
      const Floats silu = hn::Mul(gate, sigmoid);
      const Floats slope = hn::MulAdd(silu, hn::Sub(Splat(1), sigmoid), sigmoid);
      at.Store(hn::Mul(hn::Mul(grad, up), slope), gates);
      at.Store(hn::Mul(grad, silu), ups);
      at.Store(hn::Mul(silu, up), grads);
    });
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
HWY_EXPORT(Rope);
HWY_EXPORT(Gate);
HWY_EXPORT(GateBackward);
HWY_EXPORT(Dropout);
HWY_EXPORT(Copy);

void AddRowOps(ThreadPool& pool, Ops& ops) {
  ops.RmsNorm = std::bind_front(HWY_DYNAMIC_POINTER(RmsNorm), std::ref(pool));
  ops.RmsNormBackward = std::bind_front(HWY_DYNAMIC_POINTER(RmsNormBackward), std::ref(pool));
  ops.Rope = std::bind_front(HWY_DYNAMIC_POINTER(Rope), std::ref(pool));
  ops.Gate = std::bind_front(HWY_DYNAMIC_POINTER(Gate), std::ref(pool));
  ops.GateBackward = std::bind_front(HWY_DYNAMIC_POINTER(GateBackward), std::ref(pool));
  ops.Dropout = std::bind_front(HWY_DYNAMIC_POINTER(Dropout), std::ref(pool));
  ops.Copy = std::bind_front(HWY_DYNAMIC_POINTER(Copy), std::ref(pool));
}

}  // namespace traind::engine::cpu
#endif
