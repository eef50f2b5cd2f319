// Highway includes this once for each instruction set.
#if defined(TRAIND_WORKER_ENGINE_OPS_CPU_TILE_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef TRAIND_WORKER_ENGINE_OPS_CPU_TILE_INL_H_
#undef TRAIND_WORKER_ENGINE_OPS_CPU_TILE_INL_H_
#else
#define TRAIND_WORKER_ENGINE_OPS_CPU_TILE_INL_H_
#endif

#include <algorithm>

#include "worker/engine/ops/cpu/pack-inl.h"

// The inner loop of every matrix product: a few rows by one panel, summed in registers.
HWY_BEFORE_NAMESPACE();
namespace traind::engine::cpu::HWY_NAMESPACE {

// A left factor, read where it lies, and the rows of a packed right factor that it meets.
struct Pass {
  const float* left = nullptr;
  int64_t row_stride = 0;
  int64_t step = 1;
  int64_t depth = 0;
  const float* right = nullptr;
  int64_t panel_stride = 0;

  static Pass Of(const Matrix& left, const Packed& right, int64_t first_k = 0) {
    return {left.row<float>(0), left.row_stride,      left.col_stride,
            left.cols,          right.At(first_k, 0), right.depth * kPanelCols};
  }
};

// out = scale · (main + low_rank) + bias + addend, for at most kTileRows rows.
struct Strip {
  Pass main;
  Pass low_rank;
  float scale = 1;
  const float* bias = nullptr;
  const float* addend = nullptr;
  int64_t addend_stride = 0;
  float* out = nullptr;
  int64_t out_stride = 0;
  int64_t rows = 0;
  int64_t cols = 0;
};

template <bool kPairs>
HWY_INLINE Floats MultiplyAdd(Floats left, Floats right, Floats sum) {
  if constexpr (kPairs) {
    const hn::Repartition<hwy::bfloat16_t, FloatTag> pairs;
    // Where the instruction is native, `rest` stays zero and is left out.
    Floats rest = hn::Zero(kFloat);
    sum = hn::ReorderWidenMulAccumulate(kFloat, hn::BitCast(pairs, left), hn::BitCast(pairs, right),
                                        sum, rest);
    return hn::RearrangeToOddPlusEven(sum, rest);
  } else {
    return hn::MulAdd(left, right, sum);
  }
}

#define TRAIND_UNROLLED_FOR(index, count) \
  _Pragma("GCC unroll 8") for (int index = 0; index < (count); ++index)

template <bool kPairs, int kRows, int kVectors>
HWY_INLINE void Accumulate(const Pass& pass, int64_t rows, int64_t panel,
                           Floats (&sums)[kRows][kVectors]) {
  // A missing row repeats the last one, and is not stored.
  const float* left[kRows];
  TRAIND_UNROLLED_FOR(row, kRows) {
    left[row] = pass.left + std::min<int64_t>(row, rows - 1) * pass.row_stride;
  }
  const float* right = pass.right + panel * pass.panel_stride;
  const float* const end = right + pass.depth * kPanelCols;
  const int64_t step = pass.step;
#pragma GCC unroll 4
  for (int64_t k = 0; right != end; right += kPanelCols, k += step) {
    Floats columns[kVectors];
    TRAIND_UNROLLED_FOR(v, kVectors) { columns[v] = hn::Load(kFloat, right + v * kLanes); }
    TRAIND_UNROLLED_FOR(row, kRows) {
      const Floats value = Splat(left[row][k]);
      TRAIND_UNROLLED_FOR(v, kVectors) {
        sums[row][v] = MultiplyAdd<kPairs>(value, columns[v], sums[row][v]);
      }
    }
  }
}

template <typename At>
HWY_INLINE void Finish(const Strip& strip, int64_t row, At at, Floats sum) {
  Floats value = hn::Mul(sum, Splat(strip.scale));
  if (strip.bias != nullptr) value = hn::Add(value, at.Load(strip.bias));
  if (strip.addend != nullptr) {
    value = hn::Add(value, at.Load(strip.addend + row * strip.addend_stride));
  }
  at.Store(value, strip.out + row * strip.out_stride);
}

// Finishes a tile that is cut by the matrix's edge, from sums spilled to memory.
HWY_NOINLINE inline void FinishEdge(const Strip& strip, int64_t first_col, const float* sums) {
  const int64_t end = std::min(strip.cols, first_col + kPanelCols);
  for (int64_t row = 0; row < strip.rows; ++row) {
    for (int64_t col = first_col; col < end; col += kLanes) {
      Finish(strip, row, Lanes<false>{col, static_cast<size_t>(std::min(kLanes, end - col))},
             hn::Load(kFloat, sums + row * kPanelCols + col - first_col));
    }
  }
}

template <bool kPairs, int kRows, int kVectors>
HWY_NOINLINE void Tile(const Strip& shared, int64_t panel) {
  const int64_t first_col = panel * kPanelCols;
  Floats sums[kRows][kVectors];
  TRAIND_UNROLLED_FOR(row, kRows) {
    const float* out = shared.out + row * shared.out_stride + first_col;
    TRAIND_UNROLLED_FOR(v, kVectors) {
      sums[row][v] = hn::Zero(kFloat);
      if (v * kLanes % 16 == 0) __builtin_prefetch(out + v * kLanes, 1);
    }
  }
  Accumulate<kPairs>(shared.main, shared.rows, panel, sums);
  if (shared.low_rank.depth > 0) Accumulate<false>(shared.low_rank, shared.rows, panel, sums);

  if (shared.rows == kRows && first_col + kVectors * kLanes <= shared.cols) [[likely]] {
    // A copy, which the stores cannot alias.
    const Strip strip = shared;
    TRAIND_UNROLLED_FOR(row, kRows) {
      TRAIND_UNROLLED_FOR(v, kVectors) {
        Finish(strip, row, Lanes<true>{first_col + v * kLanes, kLanes}, sums[row][v]);
      }
    }
    return;
  }
  HWY_ALIGN float spilled[kRows * kPanelCols];
  TRAIND_UNROLLED_FOR(row, kRows) {
    TRAIND_UNROLLED_FOR(v, kVectors) {
      hn::Store(sums[row][v], kFloat, spilled + row * kPanelCols + v * kLanes);
    }
  }
  FinishEdge(shared, first_col, spilled);
}

#undef TRAIND_UNROLLED_FOR

template <bool kPairs, int kRows, int kVectors = kTileVectors>
HWY_INLINE void FittingTile(const Strip& strip, int64_t panel) {
  if constexpr (kVectors > 1) {
    if (strip.cols - panel * kPanelCols <= (kVectors - 1) * kLanes) {
      return FittingTile<kPairs, kRows, kVectors - 1>(strip, panel);
    }
  }
  Tile<kPairs, kRows, kVectors>(strip, panel);
}

// With kPairs, the elements of the main pass are bf16 pairs.
template <bool kPairs>
HWY_INLINE void RunStrip(const Strip& strip) {
  for (int64_t panel = 0; panel * kPanelCols < strip.cols; ++panel) {
    strip.rows > 4 ? FittingTile<kPairs, 6>(strip, panel) : FittingTile<kPairs, 4>(strip, panel);
  }
}

// Moves a strip down by its height.
HWY_INLINE void Advance(Strip& strip) {
  strip.main.left += kTileRows * strip.main.row_stride;
  strip.low_rank.left += kTileRows * strip.low_rank.row_stride;
  strip.addend += kTileRows * strip.addend_stride;
  strip.out += kTileRows * strip.out_stride;
}

enum class Mode { kAssign, kAdd };

// out = or += scale · left · right[first_k...], on this thread, for operands that fit its cache.
inline void SmallProduct(const Matrix& left, const Packed& right, int64_t first_k, float scale,
                         Mode mode, const Matrix& out) {
  Strip strip{.main = Pass::Of(left, right, first_k),
              .scale = scale,
              .addend = mode == Mode::kAdd ? out.row<float>(0) : nullptr,
              .addend_stride = mode == Mode::kAdd ? out.row_stride : 0,
              .out = out.row<float>(0),
              .out_stride = out.row_stride,
              .cols = out.cols};
  for (int64_t row = 0; row < out.rows; row += kTileRows, Advance(strip)) {
    strip.rows = std::min(kTileRows, out.rows - row);
    RunStrip<false>(strip);
  }
}

}  // namespace traind::engine::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
