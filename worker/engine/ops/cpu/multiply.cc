// The matrix product, with an adapter's thin product summed in the same registers. A task packs a
// block of the right factor that fits the second-level cache, widening bf16 as it goes, and runs
// its rows of the left factor past it. So weights are used as they are stored or gathered, in
// either direction, with no packed copy to keep.

#include <algorithm>
#include <vector>

#include "worker/engine/ops/cpu/cpu_ops.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "worker/engine/ops/cpu/multiply.cc"
#include <hwy/foreach_target.h>

#include "worker/engine/ops/cpu/tile-inl.h"

HWY_BEFORE_NAMESPACE();
namespace traind::engine::cpu::HWY_NAMESPACE {
namespace {

// A packed block takes half of a small second-level cache. At this depth, a strip of the left
// factor stays in the first level while the block's panels pass through it.
constexpr int64_t kBlockFloats = 64 * 1024;
constexpr int64_t kDeepest = 320;
// Each step down a transposed left factor is a new cache line, and all must stay cached.
constexpr int64_t kDeepestTransposed = 256;

// Rounds a strip's left rows to bf16 pairs in `memory`, and points the strip at them.
void RoundLeftToPairs(Strip& strip, float* memory) {
  const int64_t stride = RoundUp(strip.main.depth, 2 * kLanes) / 2;
  for (int64_t row = 0; row < strip.rows; ++row) {
    const float* from = strip.main.left + row * strip.main.row_stride;
    auto* to = reinterpret_cast<hwy::bfloat16_t*>(memory + row * stride);
    ForLanes(strip.main.depth, [&](auto at) HWY_ATTR {
      hn::StoreU(hn::DemoteTo(kHalfBf16, at.Load(from)), kHalfBf16, to + at.offset);
    });
  }
  // The pairs were written as bf16 and are read as floats.
  asm volatile("" ::: "memory");
  strip.main.left = memory;
  strip.main.row_stride = stride;
  strip.main.depth = CeilDiv(strip.main.depth, 2);
}

void RunStrips(Strip strip, int64_t rows, bool pairs, float* pair_memory) {
  for (int64_t row = 0; row < rows; row += kTileRows, Advance(strip)) {
    strip.rows = std::min(kTileRows, rows - row);
    if (pairs) {
      Strip rounded = strip;
      RoundLeftToPairs(rounded, pair_memory);
      RunStrip<true>(rounded);
    } else {
      RunStrip<false>(strip);
    }
  }
}

// One task: a product with at most one low-rank term, which spans all of its columns.
struct Block {
  Factors main;
  Factors low_rank;
  float scale;
  Matrix bias, addend, out;
};

void RunBlock(const Block& block, int64_t depth, bool pairs, Scratch& scratch) {
  const int64_t cols = block.out.cols;
  const int64_t main_floats = Packed::Floats(depth, cols);
  const int64_t low_rank_floats = Packed::Floats(block.low_rank.right.rows, cols);
  const int64_t bias_floats = Packed::Floats(1, cols);
  float* memory =
      scratch.Floats(main_floats + low_rank_floats + bias_floats + kTileRows * (depth + kLanes));
  float* bias = memory + main_floats + low_rank_floats;

  Strip strip{.scale = block.scale,
              .addend = block.addend.row<float>(0),
              .addend_stride = block.addend.present() ? block.addend.row_stride : 0,
              .out = block.out.row<float>(0),
              .out_stride = block.out.row_stride,
              .cols = cols};
  if (block.low_rank.left.present()) {
    strip.low_rank =
        Pass::Of(block.low_rank.left, Pack(block.low_rank.right, memory + main_floats));
  }
  if (block.bias.present()) {
    ReadRow(block.bias, 0, bias);
    strip.bias = bias;
  }
  for (int64_t k = 0; k < block.main.right.rows; k += depth) {
    const Matrix right = block.main.right.Rows(k, std::min(depth, block.main.right.rows - k));
    strip.main = Pass::Of(block.main.left.Cols(k, right.rows),
                          pairs ? PackPairs(right, memory) : Pack(right, memory));
    RunStrips(strip, block.out.rows, pairs, bias + bias_floats);
    strip.low_rank = {};
    strip.bias = nullptr;
    strip.addend = strip.out;
    strip.addend_stride = strip.out_stride;
  }
}

// Part `index` of `parts` nearly equal parts of `total`, cut at multiples of `unit`.
Segment PartOf(int64_t total, int64_t unit, int64_t parts, int64_t index) {
  const int64_t units = CeilDiv(total, unit);
  const int64_t first = units * index / parts * unit;
  return {first, std::min(total, units * (index + 1) / parts * unit) - first};
}

// Columns that one low-rank term, or none, applies to.
struct Span {
  Segment cols;
  const LowRankTerm* term;
};

std::vector<Span> SplitColumns(const MultiplyArgs& args, int64_t widest, int threads) {
  std::vector<Span> blocks;
  int64_t done = 0;
  const auto split_until = [&](int64_t end, const LowRankTerm* term) {
    const int64_t width = end - done;
    int64_t parts = CeilDiv(width, widest);
    if (parts > 1) parts = std::min(RoundUp(parts, threads), CeilDiv(width, kPanelCols));
    for (int64_t index = 0; index < parts; ++index) {
      const Segment part = PartOf(width, kPanelCols, parts, index);
      blocks.push_back({{done + part.offset, part.size}, term});
    }
    done = end;
  };
  for (const LowRankTerm& term : args.low_rank) {
    split_until(term.first_col, nullptr);
    split_until(term.first_col + term.factors.right.cols, &term);
  }
  split_until(args.out.cols, nullptr);
  return blocks;
}

Block BlockOf(const MultiplyArgs& args, const Span& span, Segment rows) {
  const auto cut_rows = [&](const Matrix& m) { return m.Rows(rows.offset, rows.size); };
  const auto cut_cols = [&](const Matrix& m) { return m.Cols(span.cols.offset, span.cols.size); };
  Block block{.main = {cut_rows(args.main.left), cut_cols(args.main.right)},
              .scale = args.scale,
              .bias = cut_cols(args.bias),
              .addend = cut_rows(cut_cols(args.addend)),
              .out = cut_rows(cut_cols(args.out))};
  if (const LowRankTerm* term = span.term) {
    block.low_rank = {cut_rows(term->factors.left),
                      term->factors.right.Cols(span.cols.offset - term->first_col, span.cols.size)};
  }
  return block;
}

}  // namespace

void Multiply(ThreadPool& pool, bool bf16_products, const MultiplyArgs& args) {
  const bool transposed = args.main.left.col_stride != 1;
  const bool pairs = bf16_products && args.main.right.dtype == DType::kBf16 && !transposed;
  const int64_t per_word = pairs ? 2 : 1;
  const int64_t total_depth = args.main.right.rows;
  const int64_t passes =
      CeilDiv(total_depth, transposed ? kDeepestTransposed : kDeepest * per_word);
  const int64_t depth = RoundUp(CeilDiv(total_depth, passes), 16);
  const int64_t widest = RoundUp(kBlockFloats * per_word / depth, kPanelCols);

  const std::vector<Span> spans = SplitColumns(args, widest, pool.threads());
  // Rows are divided only as far as sharing the work evenly needs, since each part packs again.
  const int64_t row_parts =
      std::min(CeilDiv(args.out.rows, kTileRows),
               std::ssize(spans) % pool.threads() == 0 || std::ssize(spans) > 4 * pool.threads()
                   ? 1
                   : int64_t{pool.threads()});
  pool.Run(std::ssize(spans) * row_parts, [&](int64_t task, Scratch& scratch) {
    const Segment rows = PartOf(args.out.rows, kTileRows, row_parts, task % row_parts);
    RunBlock(BlockOf(args, spans[task / row_parts], rows), depth, pairs, scratch);
  });
}

}  // namespace traind::engine::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace traind::engine::cpu {

HWY_EXPORT(Multiply);

void AddMultiply(ThreadPool& pool, bool bf16_products, Ops& ops) {
  ops.Multiply = std::bind_front(HWY_DYNAMIC_POINTER(Multiply), std::ref(pool), bf16_products);
}

}  // namespace traind::engine::cpu
#endif
