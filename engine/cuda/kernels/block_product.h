#ifndef TRAIND_ENGINE_CUDA_KERNELS_BLOCK_PRODUCT_H_
#define TRAIND_ENGINE_CUDA_KERNELS_BLOCK_PRODUCT_H_

#include <cstdint>

#include "engine/cuda/kernels/pack.h"

// Small matrix products within a kernel, on tensor cores. A block sums one tile of a result in its
// registers, and stages the factors through shared memory.
namespace traind::engine::kernels {

inline constexpr int kTileSize = 64;
// A warp's part of a tile.
inline constexpr int kWarpRows = 16, kWarpCols = 32;
// Rows of a staged tile lie this far apart, or 4 less, so that a warp's reads meet no bank twice.
inline constexpr int kTileStride = kTileSize + 8;
inline constexpr int kTileFloats = kTileSize * kTileStride;
// A Team's floats, and then two tiles.
inline constexpr int kProductSharedFloats = kBlockWarps + 2 * kTileFloats;

TRAIND_DEVICE int AtMostATile(int count) { return Smaller(count, kTileSize); }

// A part of a matrix in global memory. What lies beyond it reads as zero.
template <typename T>
struct Submatrix {
  T* data = nullptr;
  int stride = 0, rows = 0, cols = 0;
  // Optional: a factor for each row, as it is read.
  const float* factors = nullptr;
  int factor_stride = 0;

  static TRAIND_DEVICE Submatrix Of(const View<T>& view, int64_t row, int64_t col, int rows,
                                    int cols) {
    return {view.at(row, col), static_cast<int>(view.at(1, 0) - view.at(0, 0)), rows, cols};
  }

  TRAIND_DEVICE bool present() const { return data != nullptr; }
  TRAIND_DEVICE bool Has(int row, int col) const { return row < rows && col < cols; }
  TRAIND_DEVICE T& at(int row, int col = 0) const { return data[row * stride + col]; }
  TRAIND_DEVICE float Factor(int row) const {
    return factors == nullptr ? 1 : factors[row * factor_stride];
  }
  // It always loads something, since a branch would make each load wait for the one before.
  TRAIND_DEVICE float Value(int row, int col) const {
    const int inner_row = row < rows ? row : 0;
    const float value = static_cast<float>(at(inner_row, col < cols ? col : 0)) * Factor(inner_row);
    return Has(row, col) ? value : 0;
  }

  TRAIND_DEVICE Pack<float, kWide> Values(int row, int col) const {
    if (!Has(row, col)) return {};
    const T* const from = &at(row, col);
    const bool wide = col + kWide <= cols && reinterpret_cast<uintptr_t>(from) % kAccessBytes == 0;
    return Scaled(wide ? Load<kWide>(from) : LoadWithin<1>(from, 0, cols - col), Factor(row));
  }

  TRAIND_DEVICE Submatrix Times(const Submatrix<float>& column) const {
    return {data, stride, rows, cols, column.data, column.stride};
  }
  // Up to a tile's worth of columns, or of rows.
  TRAIND_DEVICE Submatrix Cols(int first) const {
    return {data + first, stride, rows, AtMostATile(cols - first), factors, factor_stride};
  }
  TRAIND_DEVICE Submatrix Rows(int first) const {
    return {data + first * stride,
            stride,
            AtMostATile(rows - first),
            cols,
            factors == nullptr ? nullptr : factors + first * factor_stride,
            factor_stride};
  }
};

// One factor's tile, on its way to shared memory. The product's depth runs along its rows, or with
// kDown down its columns. Whole, aligned packs are asked for at once and first used in Share, so
// that both factors' loads are in flight together.
template <typename T, bool kDown>
class StagedTile {
 public:
  TRAIND_DEVICE StagedTile(const Thread& thread, const Submatrix<T>& whole, int first,
                           float* shared)
      : tile_(kDown ? whole.Rows(first) : whole.Cols(first)),
        shared_(shared),
        row_(thread.index / kRowPacks),
        col_(thread.index % kRowPacks * kWide),
        wide_(tile_.cols % kWide == 0 &&
              (reinterpret_cast<uintptr_t>(tile_.data) | tile_.stride * sizeof(T)) % kAccessBytes ==
                  0) {
    TRAIND_UNROLL
    for (int round = 0; round < kRounds; ++round) {
      const int row = row_ + round * kRoundRows;
      if (!wide_ || !tile_.Has(row, col_)) continue;
      factors_[round] = tile_.Factor(row);
      TRAIND_UNROLL
      for (int i = 0; i < kAccesses; ++i) {
        bits_[round][i] = reinterpret_cast<const uint4*>(&tile_.at(row, col_))[i];
      }
    }
  }

  // No warp reads past the next multiple of kWarpCols rows or columns.
  TRAIND_DEVICE void Share() const {
    if (col_ / kWarpCols * kWarpCols >= tile_.cols) return;
    if (!wide_) return ShareElements();
    TRAIND_UNROLL
    for (int round = 0; round < kRounds; ++round) {
      if (round * kRoundRows >= tile_.rows) break;
      const auto [x] =
          Scaled(Load<kWide>(reinterpret_cast<const T*>(bits_[round])), factors_[round]);
      // Store would do, but is for global memory alone.
      auto* const to =
          reinterpret_cast<float4*>(shared_ + (row_ + round * kRoundRows) * kStride + col_);
      to[0] = {x[0], x[1], x[2], x[3]};
      to[1] = {x[4], x[5], x[6], x[7]};
    }
  }

  TRAIND_DEVICE int depth() const { return kDown ? tile_.rows : tile_.cols; }
  TRAIND_DEVICE int width() const { return kDown ? tile_.cols : tile_.rows; }
  TRAIND_DEVICE float at(int across, int deep) const {
    return shared_[kDown ? deep * kStride + across : across * kStride + deep];
  }

 private:
  static constexpr int kStride = kDown ? kTileStride : kTileStride - 4;
  static constexpr int kRowPacks = kTileSize / kWide;
  static constexpr int kRoundRows = kBlockThreads / kRowPacks;
  static_assert(kRoundRows == kWarpCols);
  static constexpr int kRounds = kTileSize / kRoundRows;
  static constexpr int kAccesses = kWide * sizeof(T) / kAccessBytes;

  TRAIND_DEVICE void ShareElements() const {
    TRAIND_DO_NOT_UNROLL
    for (int i = 0; i / kWide * kRoundRows < tile_.rows; ++i) {
      const int row = row_ + i / kWide * kRoundRows, col = col_ + i % kWide;
      shared_[row * kStride + col] = tile_.Value(row, col);
    }
  }

  Submatrix<T> tile_;
  float* shared_;
  int row_, col_;
  bool wide_;
  uint4 bits_[kRounds][kAccesses] = {};
  float factors_[kRounds] = {};
};

// As MultiplyAccumulate. Factors are rounded to TF32 or, with kExact, split in two so that three
// products give nearly all of fp32.
template <bool kExact>
TRAIND_DEVICE void AddProduct(const float (&a)[4], const float (&b)[2], float (&sums)[4]) {
  if constexpr (kExact) {
    const auto rest = [](float value) { return value - TruncatedToTf32(value); };
    MultiplyAccumulate({rest(a[0]), rest(a[1]), rest(a[2]), rest(a[3])}, b, sums);
    MultiplyAccumulate(a, {rest(b[0]), rest(b[1])}, sums);
  }
  MultiplyAccumulate(a, b, sums);
}

// A result of up to kTileSize squared, with the precision of AddProduct.
template <bool kExact>
class BlockProduct {
 public:
  explicit TRAIND_DEVICE BlockProduct(const Thread& thread)
      : thread_(thread),
        first_row_(thread.index / kWarpThreads / 2 * kWarpRows),
        first_col_(thread.index / kWarpThreads % 2 * kWarpCols),
        quad_(thread.index % kWarpThreads / 4),
        member_(thread.index % 4) {}

  // Add left · right, leftᵀ · right, or left · rightᵀ. Every thread of the block must call them.
  // They read global memory before their first barrier, and shared memory after their last.
  template <typename L, typename R>
  TRAIND_DEVICE void Add(const Submatrix<L>& left, const Submatrix<R>& right) {
    AddTiles<false, true>(left, right, left.cols);
  }
  template <typename L, typename R>
  TRAIND_DEVICE void AddLeftTransposed(const Submatrix<L>& left, const Submatrix<R>& right) {
    AddTiles<true, true>(left, right, left.rows);
  }
  template <typename L, typename R>
  TRAIND_DEVICE void AddRightTransposed(const Submatrix<L>& left, const Submatrix<R>& right) {
    AddTiles<false, false>(left, right, left.cols);
  }

  // Calls body(row, col, sum) for this thread's sums. They are the same in every product.
  template <typename Body>
  TRAIND_DEVICE void ForEach(const Body& body) {
    TRAIND_UNROLL
    for (int i = 0; i < kSums; ++i) body(RowOf(i), ColOf(i), sums_[i / 4][i % 4]);
  }

  template <typename T>
  TRAIND_DEVICE void AddValues(const Submatrix<T>& from, float factor = 1) {
    ForEach([&](int row, int col, float& sum) { sum += factor * from.Value(row, col); });
  }
  TRAIND_DEVICE void AddSums(const BlockProduct& other) {
    TRAIND_UNROLL
    for (int i = 0; i < kSums; ++i) sums_[i / 4][i % 4] += other.sums_[i / 4][i % 4];
  }

  template <typename T>
  TRAIND_DEVICE void Write(const Submatrix<T>& to) {
    ForEach([&](int row, int col, float sum) {
      if (to.Has(row, col)) to.at(row, col) = static_cast<T>(sum);
    });
  }

  // Adds each row's dot product with that of `other` to `halves`, which is shared, and has
  // kTileSize sums for the left half of the columns and then as many for the right.
  template <typename T>
  TRAIND_DEVICE void AddRowDots(const Submatrix<T>& other, float* halves) const {
    float dots[2] = {};
    TRAIND_UNROLL
    for (int i = 0; i < kSums; ++i) {
      dots[i / 2 % 2] += sums_[i / 4][i % 4] * other.Value(RowOf(i), ColOf(i));
    }
    TRAIND_UNROLL
    for (int i = 0; i < 2; ++i) {
      dots[i] += ShuffleXor(dots[i], 1);
      dots[i] += ShuffleXor(dots[i], 2);
      if (member_ == 0) halves[first_col_ / kWarpCols * kTileSize + RowOf(2 * i)] += dots[i];
    }
  }

 private:
  static constexpr int kSums = 16;

  TRAIND_DEVICE int RowOf(int sum) const { return first_row_ + quad_ + sum / 2 % 2 * 8; }
  TRAIND_DEVICE int ColOf(int sum) const {
    return first_col_ + sum / 4 * 8 + 2 * member_ + sum % 2;
  }

  template <bool kLeftDown, bool kRightDown, typename L, typename R>
  TRAIND_DEVICE void AddTiles(const Submatrix<L>& left, const Submatrix<R>& right, int depth) {
    float* const shared = thread_.shared + kBlockWarps;
    TRAIND_DO_NOT_UNROLL
    for (int first = 0; first < depth; first += kTileSize) {
      const StagedTile<L, kLeftDown> left_tile(thread_, left, first, shared);
      const StagedTile<R, kRightDown> right_tile(thread_, right, first, shared + kTileFloats);
      SyncBlock();
      left_tile.Share();
      right_tile.Share();
      SyncBlock();
      if (first_row_ < left_tile.width() && first_col_ < right_tile.width()) {
        AddShared(left_tile, right_tile);
      }
    }
  }

  template <typename Left, typename Right>
  TRAIND_DEVICE void AddShared(const Left& left, const Right& right) {
    const int row = first_row_ + quad_;
    TRAIND_DO_NOT_UNROLL
    for (int deep = member_; deep - member_ < left.depth(); deep += 8) {
      const float a[4] = {left.at(row, deep), left.at(row + 8, deep), left.at(row, deep + 4),
                          left.at(row + 8, deep + 4)};
      TRAIND_UNROLL
      for (int part = 0; part < kSums / 4; ++part) {
        const int col = first_col_ + 8 * part + quad_;
        const float b[2] = {right.at(col, deep), right.at(col, deep + 4)};
        AddProduct<kExact>(a, b, sums_[part]);
      }
    }
  }

  Thread thread_;
  int first_row_, first_col_, quad_, member_;
  float sums_[kSums / 4][4] = {};
};

}  // namespace traind::engine::kernels

#endif  // TRAIND_ENGINE_CUDA_KERNELS_BLOCK_PRODUCT_H_
