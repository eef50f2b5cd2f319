// Highway includes this once for each instruction set.
#if defined(TRAIND_ENGINE_OPS_CPU_LANES_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef TRAIND_ENGINE_OPS_CPU_LANES_INL_H_
#undef TRAIND_ENGINE_OPS_CPU_LANES_INL_H_
#else
#define TRAIND_ENGINE_OPS_CPU_LANES_INL_H_
#endif

#include <hwy/highway.h>

#include <array>
#include <cstdint>
#include <limits>

#include "engine/ops/cpu/thread_pool.h"
#include "engine/ops/matrix.h"

HWY_BEFORE_NAMESPACE();
namespace traind::engine::cpu::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

using FloatTag = hn::ScalableTag<float>;
using Floats = hn::Vec<FloatTag>;
inline constexpr FloatTag kFloat;
inline constexpr hn::RebindToUnsigned<FloatTag> kWord;
inline constexpr hn::Rebind<hwy::bfloat16_t, FloatTag> kHalfBf16;
inline constexpr hn::Repartition<hwy::bfloat16_t, FloatTag> kBf16;
inline constexpr int64_t kLanes = hn::MaxLanes(kFloat);
inline constexpr float kLowest = std::numeric_limits<float>::lowest();

HWY_INLINE Floats Splat(float value) { return hn::Set(kFloat, value); }

// Rounds to bf16. Each 32-bit word of the result is a pair: two neighbouring values.
HWY_INLINE Floats PairNeighbours(Floats first, Floats second) {
  return hn::BitCast(kFloat, hn::OrderedDemote2To(kBf16, first, second));
}

// Rounds to bf16. Each word is the pair of values from the same lane.
HWY_INLINE Floats PairLanes(Floats low, Floats high) {
  static constexpr auto kOrder = [] {
    std::array<uint16_t, 2 * kLanes> order;
    for (int i = 0; i < 2 * kLanes; ++i) order[i] = i / 2 + i % 2 * kLanes;
    return order;
  }();
  const hn::RebindToUnsigned<decltype(kBf16)> halves;
  return hn::BitCast(kFloat, hn::TableLookupLanes(hn::BitCast(halves, PairNeighbours(low, high)),
                                                  hn::SetTableIndices(halves, kOrder.data())));
}

// One vector's worth of a row, from `offset` on. Only the row's last may be partial.
template <bool kWhole>
struct Lanes {
  int64_t offset;
  size_t count;

  HWY_INLINE Floats Load(const float* row) const {
    return kWhole ? hn::LoadU(kFloat, row + offset) : hn::LoadN(kFloat, row + offset, count);
  }
  HWY_INLINE Floats Load(const hwy::bfloat16_t* row) const {
    return hn::PromoteTo(kFloat, kWhole ? hn::LoadU(kHalfBf16, row + offset)
                                        : hn::LoadN(kHalfBf16, row + offset, count));
  }
  HWY_INLINE void Store(Floats value, float* row) const {
    kWhole ? hn::StoreU(value, kFloat, row + offset)
           : hn::StoreN(value, kFloat, row + offset, count);
  }
  // Replaces the lanes past the row's end.
  HWY_INLINE Floats Pad(Floats value, float padding) const {
    return kWhole ? value : hn::IfThenElse(hn::FirstN(kFloat, count), value, Splat(padding));
  }
};

template <typename Body>
HWY_INLINE void ForLanes(int64_t width, const Body& body) {
  int64_t offset = 0;
  for (; offset + kLanes <= width; offset += kLanes) body(Lanes<true>{offset, kLanes});
  if (offset < width) body(Lanes<false>{offset, static_cast<size_t>(width - offset)});
}

template <typename Body>
HWY_INLINE void ForEachRow(ThreadPool& pool, const Matrix& matrix, const Body& body) {
  pool.ForRows(matrix.rows, matrix.cols, [&](int64_t first, int64_t end, Scratch&) HWY_ATTR {
    for (int64_t row = first; row < end; ++row) body(row);
  });
}

// e^x to about two units in the last place: 2^n times a Taylor series on |r| <= ln(2) / 2.
// It is zero below -87, saturates above 87, and keeps a NaN.
HWY_INLINE Floats Exp(Floats x) {
  const Floats limit = Splat(87);
  x = hn::IfThenElse(hn::Gt(x, limit), limit, x);
  // Adding 1.5 · 2^23 rounds to an integer and leaves it, with the exponent's bias, in the low
  // bits.
  const Floats rounder = Splat(0x1.8p23f + 127);
  const Floats shifted = hn::MulAdd(x, Splat(1.44269504f), rounder);
  const Floats n = hn::Sub(shifted, rounder);
  const Floats r = hn::MulAdd(n, Splat(2.12194440e-4f), hn::MulAdd(n, Splat(-0.693359375f), x));
  Floats series = Splat(1.f / 720);
  for (const float term : {1.f / 120, 1.f / 24, 1.f / 6, 0.5f, 1.f, 1.f}) {
    series = hn::MulAdd(series, r, Splat(term));
  }
  const Floats power = hn::BitCast(kFloat, hn::ShiftLeft<23>(hn::BitCast(kWord, shifted)));
  return hn::IfThenZeroElse(hn::Lt(x, hn::Neg(limit)), hn::Mul(series, power));
}

struct Activated {
  Floats value, slope;
};

HWY_INLINE Floats Sigmoid(Floats x) {
  return hn::Div(Splat(1), hn::Add(Splat(1), Exp(hn::Neg(x))));
}

HWY_INLINE Activated Silu(Floats x) {
  const Floats sigmoid = Sigmoid(x), silu = hn::Mul(x, sigmoid);
  return {silu, hn::MulAdd(silu, hn::Sub(Splat(1), sigmoid), sigmoid)};
}

// Near 0, where the form with e^x would cancel, it is a Taylor series.
HWY_INLINE Floats Tanh(Floats x) {
  const Floats square = hn::Mul(x, x);
  Floats series = Splat(-1382.f / 155925);
  for (const float term : {62.f / 2835, -17.f / 315, 2.f / 15, -1.f / 3, 1.f}) {
    series = hn::MulAdd(series, square, Splat(term));
  }
  const Floats far = hn::Sub(Splat(1), hn::Div(Splat(2), hn::Add(Exp(hn::Add(x, x)), Splat(1))));
  return hn::IfThenElse(hn::Lt(square, Splat(0.125f)), hn::Mul(series, x), far);
}

HWY_INLINE Floats Capped(Floats x, float cap) {
  return hn::Mul(Tanh(hn::Mul(x, Splat(1 / cap))), Splat(cap));
}

// The slope of the cap where it gave `capped`.
HWY_INLINE Floats CapSlope(Floats capped, float cap) {
  const Floats tanh = hn::Mul(capped, Splat(1 / cap));
  return hn::NegMulAdd(tanh, tanh, Splat(1));
}

HWY_INLINE float Dot(const float* left, const float* right, int64_t width) {
  Floats sum = hn::Zero(kFloat);
  ForLanes(width, [&](auto at) HWY_ATTR { sum = hn::MulAdd(at.Load(left), at.Load(right), sum); });
  return hn::ReduceSum(kFloat, sum);
}

HWY_INLINE void Scale(float* row, int64_t width, float factor) {
  ForLanes(width, [&](auto at) HWY_ATTR { at.Store(hn::Mul(at.Load(row), Splat(factor)), row); });
}

HWY_INLINE float LargestOf(const float* row, int64_t width, float floor) {
  Floats largest = Splat(floor);
  ForLanes(width,
           [&](auto at) HWY_ATTR { largest = hn::Max(largest, at.Pad(at.Load(row), kLowest)); });
  return hn::ReduceMax(kFloat, largest);
}

// Replaces each x by e^(x - shift), and gives their sum.
HWY_INLINE float Exponentiate(float* row, int64_t width, float shift) {
  Floats sum = hn::Zero(kFloat);
  ForLanes(width, [&](auto at) HWY_ATTR {
    const Floats value = Exp(hn::Sub(at.Load(row), Splat(shift)));
    at.Store(value, row);
    sum = hn::Add(sum, at.Pad(value, 0));
  });
  return hn::ReduceSum(kFloat, sum);
}

// Scramble, of dropout_mask.h, in each lane.
HWY_INLINE hn::Vec<decltype(kWord)> ScrambleLanes(hn::Vec<decltype(kWord)> bits) {
  bits = hn::Mul(hn::Xor(bits, hn::ShiftRight<16>(bits)), hn::Set(kWord, 0x85ebca6bU));
  bits = hn::Mul(hn::Xor(bits, hn::ShiftRight<13>(bits)), hn::Set(kWord, 0xc2b2ae35U));
  return hn::Xor(bits, hn::ShiftRight<16>(bits));
}

// An element of an fp32 or bf16 row, or 1 where the row is left out.
HWY_INLINE float FactorAt(const Matrix& row, int64_t col) {
  if (!row.present()) return 1;
  return row.dtype == DType::kF32 ? row.row<float>(0)[col]
                                  : hwy::F32FromBF16(row.row<hwy::bfloat16_t>(0)[col]);
}

// Widens or copies row `index` of an fp32 or bf16 matrix.
HWY_INLINE void ReadRow(const Matrix& matrix, int64_t index, float* out) {
  ForLanes(matrix.cols, [&](auto at) HWY_ATTR {
    at.Store(matrix.dtype == DType::kF32 ? at.Load(matrix.row<float>(index))
                                         : at.Load(matrix.row<hwy::bfloat16_t>(index)),
             out);
  });
}

}  // namespace traind::engine::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
