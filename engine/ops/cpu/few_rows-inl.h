// Highway includes this once for each instruction set.
#if defined(TRAIND_ENGINE_OPS_CPU_FEW_ROWS_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef TRAIND_ENGINE_OPS_CPU_FEW_ROWS_INL_H_
#undef TRAIND_ENGINE_OPS_CPU_FEW_ROWS_INL_H_
#else
#define TRAIND_ENGINE_OPS_CPU_FEW_ROWS_INL_H_
#endif

#include <algorithm>
#include <utility>

#include "engine/ops/cpu/arena-inl.h"
#include "engine/ops/cpu/tile-inl.h"

// The product of a few rows with a weight, as in decoding, where reading the weight is all the
// cost. Each part of it is transposed in registers and used at once. The sums are those of the
// packed product, in the same order, so a row's result does not depend on how many rows there are.
HWY_BEFORE_NAMESPACE();
namespace traind::engine::cpu::HWY_NAMESPACE {

inline constexpr int kFewRows = 5;

inline bool HasFewRows(const MultiplyArgs& args) {
  const auto is_weight = [](const Factors& factors) {
    return factors.left.col_stride == 1 && factors.right.col_stride != 1;
  };
  return args.out.rows <= kFewRows && is_weight(args.main) &&
         std::ranges::all_of(args.low_rank, is_weight, &LowRankTerm::factors);
}

template <int kRows>
struct ColumnSums {
  Floats of[kRows];
};

// Adds left · right, for at most a vector of columns. With kPairs, `left` holds rounded pairs.
// Meanwhile it prefetches as many bytes from `ahead` on.
template <int kRows, bool kPairs, bool kWiden>
HWY_NOINLINE void AddColumns(const Matrix left, const Matrix right, const char* ahead,
                             ColumnSums<kRows>& total) {
  ColumnSums<kRows> sums = total;
  ForTransposed<kWiden>(
      right, left.cols,
      [&](int64_t) HWY_ATTR {
        for (int64_t line = 0; line < kLanes / 4; ++line, ahead += 64)
          __builtin_prefetch(ahead, 0, 2);
      },
      [&](int64_t k, Floats columns) HWY_ATTR {
#pragma GCC unroll 8
        for (int row = 0; row < kRows; ++row) {
          sums.of[row] = MultiplyAdd<kPairs>(Splat(left.row<float>(row)[k]), columns, sums.of[row]);
        }
      });
  total = sums;
}

template <int kRows>
class FewRows {
 public:
  // `depth` is that of a pass of the packed product.
  FewRows(const MultiplyArgs& args, int64_t depth, bool pairs, Scratch& scratch)
      : args_(args), depth_(depth), pairs_(pairs) {
    if (!pairs) return;
    const Matrix& left = args.main.left;
    const int64_t words = RoundedWords(left.cols);
    rounded_ = Matrix::Dense(scratch.Floats(kRows * words), DType::kF32, kRows, words);
    for (int row = 0; row < kRows; ++row) {
      RoundRow(left.row<float>(row), left.cols, rounded_.row<float>(row));
    }
  }

  void Run(Range all) const {
    for (Range cols{all.first, all.first}; cols.end < all.end;) {
      cols = {cols.end, std::min(all.end, cols.end + kLanes)};
      Factors low_rank;
      for (const auto& [factors, first] : args_.low_rank) {
        const int64_t end = first + factors.right.cols;
        if (first > cols.first) cols.end = std::min(cols.end, first);
        if (first > cols.first || end <= cols.first) continue;
        cols.end = std::min(cols.end, end);
        low_rank = {factors.left, factors.right.Cols(cols.first - first, cols.size())};
      }
      RunColumns(cols, low_rank);
    }
  }

 private:
  // The next columns follow these in memory.
  static const char* After(const Matrix& right) {
    return static_cast<const char*>(right.Cols(right.cols, 0).data);
  }

  static void AddUnrounded(const Factors& factors, const char* ahead, ColumnSums<kRows>& sums) {
    (factors.right.dtype == DType::kF32
         ? AddColumns<kRows, false, false>
         : AddColumns<kRows, false, true>)(factors.left, factors.right, ahead, sums);
  }

  void RunColumns(Range cols, const Factors& low_rank) const {
    const Matrix weight = args_.main.right.Cols(cols.first, cols.size());
    for (int64_t k = 0; k < weight.rows; k += depth_) {
      const Matrix right = weight.Rows(k, std::min(depth_, weight.rows - k));
      const char* ahead = After(weight) + k * kLanes * SizeOf(weight.dtype);
      ColumnSums<kRows> sums;
      for (Floats& sum : sums.of) sum = hn::Zero(kFloat);
      if (pairs_) {
        AddColumns<kRows, true, false>(rounded_.Cols(k / 2, CeilDiv(right.rows, 2)), right, ahead,
                                       sums);
      } else {
        AddUnrounded({args_.main.left.Cols(k, right.rows), right}, ahead, sums);
      }
      if (k == 0 && low_rank.left.present()) AddUnrounded(low_rank, After(low_rank.right), sums);
      k == 0 ? Finish(sums, cols, args_.bias, args_.addend) : Finish(sums, cols, {}, args_.out);
    }
  }

  void Finish(const ColumnSums<kRows>& sums, Range cols, const Matrix& bias,
              const Matrix& addend) const {
    const Lanes<false> at{cols.first, static_cast<size_t>(cols.size())};
    HWY_ALIGN float widened[kLanes] = {};
    if (bias.present()) ReadRow(bias.Cols(cols.first, cols.size()), 0, widened);
    for (int row = 0; row < kRows; ++row) {
      Floats value = sums.of[row], scale = Splat(args_.scale);
      if (bias.present()) {
        value = hn::MulAdd(value, std::exchange(scale, Splat(1)), hn::Load(kFloat, widened));
      }
      at.Store(addend.present() ? hn::MulAdd(value, scale, at.Load(addend.row<float>(row)))
                                : hn::Mul(value, scale),
               args_.out.row<float>(row));
    }
  }

  const MultiplyArgs& args_;
  int64_t depth_;
  bool pairs_;
  Matrix rounded_;
};

// Each thread takes one run of the weight's memory.
template <int kRows = kFewRows>
void MultiplyFewRows(ThreadPool& pool, const MultiplyArgs& args, int64_t depth, bool pairs) {
  if constexpr (kRows > 1) {
    if (args.out.rows < kRows) return MultiplyFewRows<kRows - 1>(pool, args, depth, pairs);
  }
  const int64_t each = RoundUp(CeilDiv(args.out.cols, pool.threads()), kLanes);
  pool.Run(CeilDiv(args.out.cols, each), [&](int64_t task, Scratch& scratch) {
    FewRows<kRows>(args, depth, pairs, scratch)
        .Run({task * each, std::min(args.out.cols, (task + 1) * each)});
  });
}

}  // namespace traind::engine::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
