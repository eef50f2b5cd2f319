// Highway includes this once for each instruction set.
#if defined(TRAIND_ENGINE_OPS_CPU_PACK_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef TRAIND_ENGINE_OPS_CPU_PACK_INL_H_
#undef TRAIND_ENGINE_OPS_CPU_PACK_INL_H_
#else
#define TRAIND_ENGINE_OPS_CPU_PACK_INL_H_
#endif

#include <algorithm>
#include <bit>
#include <cstring>
#include <type_traits>

#include "common/bytes.h"
#include "engine/ops/cpu/lanes-inl.h"

// Copies a product's right factor into the order in which a tile reads it.
HWY_BEFORE_NAMESPACE();
namespace traind::engine::cpu::HWY_NAMESPACE {

// A tile's sums fill the registers: 6 x 2 of 16, or 6 x 4 of AVX-512's 32.
inline constexpr int64_t kTileRows = 6;
inline constexpr int64_t kTileVectors = kLanes == 16 ? 4 : 2;
inline constexpr int64_t kPanelCols = kTileVectors * kLanes;

// A [depth, cols] matrix as panels of kPanelCols columns, each stored row after row. The last
// panel is filled up with zeros to a whole vector. An element is a float or, for bf16 products, the
// pair of values from two neighbouring rows.
struct Packed {
  float* data = nullptr;
  int64_t depth = 0;
  int64_t cols = 0;

  static int64_t Floats(int64_t depth, int64_t cols) { return depth * RoundUp(cols, kPanelCols); }

  float* At(int64_t k, int64_t col) const {
    const int64_t within = col % kPanelCols;
    return data + (col - within) * depth + k * kPanelCols + within;
  }
};

// A block's rows are too short for the hardware to learn, so they are asked for this far ahead.
inline constexpr int64_t kRowsAhead = 8;

HWY_INLINE void PrefetchRow(const Matrix& matrix, int64_t index) {
  if (index >= matrix.rows) return;
  const Matrix row = matrix.Rows(index, 1);
  for (int64_t byte = 0; byte < row.bytes(); byte += 64) {
    __builtin_prefetch(static_cast<const char*>(row.data) + byte);
  }
}

template <typename T>
HWY_INLINE void PackRows(const Matrix& from, const Packed& to) {
  for (int64_t k = 0; k < from.rows; ++k) {
    const T* row = from.row<T>(k);
    PrefetchRow(from, k + kRowsAhead);
    ForLanes(from.cols,
             [&](auto at) HWY_ATTR { hn::Store(at.Load(row), kFloat, to.At(k, at.offset)); });
  }
}

inline void PackRowPairs(const Matrix& from, const Packed& to) {
  for (int64_t k = 0; k < from.rows; k += 2) {
    const auto* even = from.row<hwy::bfloat16_t>(k);
    PrefetchRow(from, k + kRowsAhead);
    PrefetchRow(from, k + kRowsAhead + 1);
    ForLanes(from.cols, [&](auto at) HWY_ATTR {
      Floats pair = hn::BitCast(kFloat, hn::ShiftRight<16>(hn::BitCast(kWord, at.Load(even))));
      if (k + 1 < from.rows) pair = hn::Or(pair, at.Load(even + from.row_stride));
      hn::Store(pair, kFloat, to.At(k / 2, at.offset));
    });
  }
}

// Sixteen bytes from every fourth line, one for each 128-bit block of the result.
template <typename Tag>
HWY_INLINE hn::Vec<Tag> LoadBlocks(Tag tag, const uint8_t* bytes, int64_t stride) {
  if constexpr (hn::MaxLanes(Tag()) == 4) {
    return hn::BitCast(tag, hn::LoadU(hn::Full128<uint8_t>(), bytes));
  } else {
    const hn::Half<Tag> half;
    return hn::Combine(tag, LoadBlocks(half, bytes + hn::MaxLanes(half) * stride, stride),
                       LoadBlocks(half, bytes, stride));
  }
}

// Transposes four 32-bit words from each of kLanes lines into four vectors.
template <typename Store>
HWY_INLINE void TransposeWords(const uint8_t* bytes, int64_t stride, const Store& store) {
  const auto line0 = LoadBlocks(kWord, bytes, stride);
  const auto line1 = LoadBlocks(kWord, bytes + stride, stride);
  const auto line2 = LoadBlocks(kWord, bytes + 2 * stride, stride);
  const auto line3 = LoadBlocks(kWord, bytes + 3 * stride, stride);
  const auto low02 = hn::InterleaveLower(kWord, line0, line2);
  const auto low13 = hn::InterleaveLower(kWord, line1, line3);
  const auto high02 = hn::InterleaveUpper(kWord, line0, line2);
  const auto high13 = hn::InterleaveUpper(kWord, line1, line3);
  store(0, hn::InterleaveLower(kWord, low02, low13));
  store(1, hn::InterleaveUpper(kWord, low02, low13));
  store(2, hn::InterleaveLower(kWord, high02, high13));
  store(3, hn::InterleaveUpper(kWord, high02, high13));
}

// Calls take(k, vector) for `depth` rows of at most kLanes columns of a transposed view. With
// kWiden each word holds two bf16 values that become two floats; otherwise words, whether floats or
// pairs, come as they are. prefetch(byte) is called for each sixteen bytes of whole columns.
template <bool kWiden, typename Prefetch, typename Take>
HWY_INLINE void ForTransposed(const Matrix& from, int64_t depth, const Prefetch& prefetch,
                              const Take& take) {
  const int64_t line_bytes = from.rows * SizeOf(from.dtype);
  const int64_t stride = from.col_stride * SizeOf(from.dtype);
  const auto* lines = static_cast<const uint8_t*>(from.data);
  int64_t byte = 0;
  const auto take_words = [&](const uint8_t* bytes, int64_t step, auto is_whole) HWY_ATTR {
    TransposeWords(bytes, step, [&](int64_t word, auto bits) HWY_ATTR {
      const int64_t k = (byte / 4 + word) * (kWiden ? 2 : 1);
      const auto put = [&](int64_t row, auto value) HWY_ATTR {
        if (is_whole || row < depth) take(row, hn::BitCast(kFloat, value));
      };
      put(k, kWiden ? hn::ShiftLeft<16>(bits) : bits);
      if (kWiden) put(k + 1, hn::And(bits, hn::Set(kWord, 0xffff0000)));
    });
  };
  for (const int64_t whole = from.cols == kLanes ? line_bytes : 0; byte + 16 <= whole; byte += 16) {
    prefetch(byte);
    take_words(lines + byte, stride, std::true_type());
  }
  for (; byte < line_bytes; byte += 16) {
    uint8_t edge[kLanes * 16] = {};
    for (int64_t line = 0; line < from.cols; ++line) {
      std::memcpy(edge + line * 16, lines + line * stride + byte,
                  std::min<int64_t>(16, line_bytes - byte));
    }
    take_words(edge, 16, std::false_type());
  }
}

// Copies such columns into `depth` rows of one vector each.
template <bool kWiden>
HWY_INLINE void PackColumns(const Matrix& from, float* out, int64_t out_stride, int64_t depth) {
  const int64_t stride = from.col_stride * SizeOf(from.dtype);
  const uint8_t* next = static_cast<const uint8_t*>(from.data) + kLanes * stride;
  ForTransposed<kWiden>(
      from, depth,
      // The next lines, a quarter of them at each visit to a cache line.
      [&](int64_t byte) HWY_ATTR {
        for (int64_t line = byte / 16 % 4; line < kLanes; line += 4) {
          __builtin_prefetch(next + line * stride + byte);
        }
      },
      [&](int64_t k, Floats row) HWY_ATTR { hn::Store(row, kFloat, out + k * out_stride); });
}

template <bool kWiden>
HWY_INLINE void PackColumns(const Matrix& from, const Packed& to) {
  for (int64_t col = 0; col < from.cols; col += kLanes) {
    PackColumns<kWiden>(from.Cols(col, std::min(kLanes, from.cols - col)), to.At(0, col),
                        kPanelCols, to.depth);
  }
}

// The words that RoundRow writes for `cols` values.
inline int64_t RoundedWords(int64_t cols) { return RoundUp(cols, 2 * kLanes) / 2; }

// Rounds a row to pairs of neighbours, filled up with zeros.
HWY_INLINE void RoundRow(const float* from, int64_t cols, float* to) {
  int64_t col = 0;
  for (; col + 2 * kLanes <= cols; col += 2 * kLanes) {
    hn::StoreU(
        PairNeighbours(hn::LoadU(kFloat, from + col), hn::LoadU(kFloat, from + col + kLanes)),
        kFloat, to + col / 2);
  }
  if (col == cols) return;
  const int64_t rest = std::max<int64_t>(0, cols - col - kLanes);
  hn::StoreU(PairNeighbours(hn::LoadN(kFloat, from + col, cols - col),
                            hn::LoadN(kFloat, from + col + kLanes, rest)),
             kFloat, to + col / 2);
}

// `memory` is aligned, and has room for Packed::Floats(from.rows, from.cols).
inline Packed Pack(const Matrix& from, float* memory) {
  const Packed to{memory, from.rows, from.cols};
  const bool wide = from.dtype == DType::kF32;
  if (from.col_stride == 1) {
    wide ? PackRows<float>(from, to) : PackRows<hwy::bfloat16_t>(from, to);
  } else {
    wide ? PackColumns<false>(from, to) : PackColumns<true>(from, to);
  }
  return to;
}

inline Packed PackPairs(const Matrix& from, float* memory) {
  const Packed to{memory, CeilDiv(from.rows, 2), from.cols};
  from.col_stride == 1 ? PackRowPairs(from, to) : PackColumns<false>(from, to);
  return to;
}

}  // namespace traind::engine::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
