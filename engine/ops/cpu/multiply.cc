// The matrix product, with an adapter's low-rank product summed in the same registers. A task packs
// a block of the right factor that fits the second-level cache, widening or pairing bf16 as it
// goes, and runs its rows of the left factor past it. So weights are used as they are stored or
// gathered, in either direction, with no packed copy to keep.

#include <algorithm>
#include <vector>

#include "engine/ops/cpu/cpu_ops.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "engine/ops/cpu/multiply.cc"
#include <hwy/foreach_target.h>

#include "engine/ops/cpu/few_rows-inl.h"
#include "engine/ops/cpu/tile-inl.h"

HWY_BEFORE_NAMESPACE();
namespace traind::engine::cpu::HWY_NAMESPACE {
namespace {

// A packed block takes at most half of the second-level cache, which is larger where there is
// AVX-512. At this depth, a strip of the left factor stays in the first level while the block's
// panels pass through it.
constexpr int64_t kBlockFloats = (kLanes == 16 ? 96 : 64) * 1024;
constexpr int64_t kDeepest = 320;
// Each step down a transposed left factor is a new cache line, and all must stay cached.
constexpr int64_t kDeepestTransposed = 64;
constexpr int64_t kLineFloats = 16;

// out = scale · (main + low_rank) + bias + addend, for one strip of rows.
struct Strip {
  GemmOperands main;
  GemmOperands low_rank;
  float scale = 1;
  const float* bias = nullptr;
  Matrix addend, out;
  // The next strip's rows of the left factor. Each panel prefetches `ahead_cols` of their columns.
  Matrix ahead;
  int64_t ahead_cols = 0;
};

// Finishes a tile from sums spilled to memory: one that has a bias or is cut by the matrix's edge.
HWY_NOINLINE void FinishSlowly(const Strip& strip, int64_t first_col, const float* sums) {
  const int64_t cols = std::min(strip.out.cols - first_col, kPanelCols);
  for (int64_t row = 0; row < strip.out.rows; ++row) {
    ForLanes(cols, [&](auto at) HWY_ATTR {
      Floats value = hn::Mul(at.Load(sums + row * kPanelCols), Splat(strip.scale));
      if (strip.bias != nullptr) value = hn::Add(value, at.Load(strip.bias + first_col));
      if (strip.addend.present()) {
        value = hn::Add(value, at.Load(strip.addend.row<float>(row) + first_col));
      }
      at.Store(value, strip.out.row<float>(row) + first_col);
    });
  }
}

// Activations outgrow the second-level cache, and a strip's rows are too short for the hardware
// to learn. So a tile asks for what comes next, a row at a time between runs of arithmetic.
template <int kVectors>
HWY_INLINE void PrefetchForRow(const Strip& strip, int64_t row, int64_t panel) {
  const float* out = strip.out.row<float>(row) + panel * kPanelCols;
  for (int64_t col = 0; col < kVectors * kLanes; col += kLineFloats) {
    __builtin_prefetch(out + col, 1);
  }
  if (strip.addend.present() && strip.addend.data != strip.out.data) {
    const float* addend = strip.addend.row<float>(row) + panel * kPanelCols;
    for (int64_t col = 0; col < kVectors * kLanes; col += kLineFloats) {
      __builtin_prefetch(addend + col);
    }
  }
  if (row < strip.ahead.rows) {
    const float* ahead = strip.ahead.row<float>(row) + panel * strip.ahead_cols;
    for (int64_t col = 0; col < strip.ahead_cols; col += kLineFloats) {
      __builtin_prefetch(ahead + col, 0, 2);
    }
  }
}

template <bool kPairs, int kRows, int kVectors>
HWY_NOINLINE void RunTile(const Strip& strip, int64_t panel) {
  Tile<kRows, kVectors> tile;
  tile.Clear();
  const float* left = strip.main.left;
  const float* right = strip.main.right + panel * strip.main.panel_stride;
  const int64_t run = strip.main.depth / kRows;
#pragma GCC unroll 1
  for (int64_t row = 0; row < kRows; ++row) {
    PrefetchForRow<kVectors>(strip, row, panel);
    tile.template Add<kPairs>(strip.main, run + (row + 1 == kRows ? strip.main.depth % kRows : 0),
                              left, right);
  }
  tile.template AddAll<false>(strip.low_rank, 0, panel);

  const int64_t first_col = panel * kPanelCols;
  if (strip.bias != nullptr || first_col + kVectors * kLanes > strip.out.cols) [[unlikely]] {
    HWY_ALIGN float spilled[kRows * kPanelCols];
    tile.ForEach([&](int row, int64_t col, Floats& sum)
                     HWY_ATTR { hn::Store(sum, kFloat, spilled + row * kPanelCols + col); });
    return FinishSlowly(strip, first_col, spilled);
  }
  // Copies, which the stores cannot alias.
  const Matrix addend = strip.addend, out = strip.out;
  const Floats scale = Splat(strip.scale);
  if (addend.present()) {
    tile.ForEach([&](int row, int64_t col, Floats& sum) HWY_ATTR {
      const Floats rest = hn::LoadU(kFloat, addend.row<float>(row) + first_col + col);
      hn::StoreU(hn::MulAdd(sum, scale, rest), kFloat, out.row<float>(row) + first_col + col);
    });
  } else {
    tile.ForEach([&](int row, int64_t col, Floats& sum) HWY_ATTR {
      hn::StoreU(hn::Mul(sum, scale), kFloat, out.row<float>(row) + first_col + col);
    });
  }
}

// Runs all rows of `left` past a packed block. `all` describes those rows as one strip.
template <bool kPairs>
void RunStrips(const Strip& all, const Matrix& left, float* pair_memory) {
  const int64_t panels = CeilDiv(all.out.cols, kPanelCols);
  Strip strip = all;
  strip.ahead_cols = RoundUp(CeilDiv(left.cols, panels), kLineFloats);
  if (kPairs) {
    strip.main.left = pair_memory;
    strip.main.row_stride = RoundedWords(left.cols);
    strip.main.depth = CeilDiv(left.cols, 2);
  }
  ForStrips(left.rows, [&](auto height, int64_t first) HWY_ATTR {
    if (kPairs) {
      for (int64_t row = 0; row < height; ++row) {
        RoundRow(left.row<float>(first + row), left.cols,
                 pair_memory + row * strip.main.row_stride);
      }
    } else {
      strip.main.left = left.row<float>(first);
    }
    strip.low_rank.left = all.low_rank.left + first * all.low_rank.row_stride;
    strip.addend = all.addend.Rows(first, height);
    strip.out = all.out.Rows(first, height);
    if (left.col_stride == 1) strip.ahead = left.Rows(first + height, left.rows - first - height);
    for (int64_t panel = 0; panel < panels; ++panel) {
      WithVectors(all.out.cols - panel * kPanelCols,
                  [&](auto vectors) HWY_ATTR { RunTile<kPairs, height, vectors>(strip, panel); });
    }
  });
}

// A task's operands: a product with at most one low-rank term, which spans all of its columns.
struct GemmBlock {
  Factors main;
  Factors low_rank;
  float scale;
  Matrix bias, addend, out;
};

void RunBlock(const GemmBlock& block, int64_t depth, bool pairs, Scratch& scratch) {
  const int64_t cols = block.out.cols;
  const int64_t main_floats = Packed::Floats(pairs ? depth / 2 : depth, cols);
  const int64_t low_rank_floats = Packed::Floats(block.low_rank.right.rows, cols);
  const int64_t bias_floats = Packed::Floats(1, cols);
  float* memory =
      scratch.Floats(main_floats + low_rank_floats + bias_floats + kTileRows * RoundedWords(depth));
  float* bias = memory + main_floats + low_rank_floats;

  Strip all{.scale = block.scale, .addend = block.addend, .out = block.out};
  if (block.low_rank.left.present()) {
    all.low_rank =
        GemmOperands::Of(block.low_rank.left, Pack(block.low_rank.right, memory + main_floats));
  }
  if (block.bias.present()) {
    ReadRow(block.bias, 0, bias);
    all.bias = bias;
  }
  for (int64_t k = 0; k < block.main.right.rows; k += depth) {
    const Matrix right = block.main.right.Rows(k, std::min(depth, block.main.right.rows - k));
    const Matrix left = block.main.left.Cols(k, right.rows);
    all.main = GemmOperands::Of(left, pairs ? PackPairs(right, memory) : Pack(right, memory));
    (pairs ? RunStrips<true> : RunStrips<false>)(all, left, bias + bias_floats);
    all.low_rank = {};
    all.bias = nullptr;
    all.addend = all.out;
  }
}

// Part `index` of `parts` nearly equal parts of `total`, cut at multiples of `unit`.
Segment PartOf(int64_t total, int64_t unit, int64_t parts, int64_t index) {
  const int64_t units = CeilDiv(total, unit);
  const int64_t first = units * index / parts * unit;
  return {first, std::min(total, units * (index + 1) / parts * unit) - first};
}

// Part of the output, in columns that one low-rank term, or none, applies to.
struct Task {
  Segment rows, cols;
  const LowRankTerm* term;
};

std::vector<Task> SplitColumns(const MultiplyArgs& args, int64_t widest) {
  std::vector<Task> tasks;
  int64_t done = 0;
  const auto split_until = [&](int64_t end, const LowRankTerm* term) {
    const int64_t width = end - done;
    const int64_t parts = CeilDiv(width, widest);
    for (int64_t index = 0; index < parts; ++index) {
      const Segment part = PartOf(width, kPanelCols, parts, index);
      tasks.push_back({{0, args.out.rows}, {done + part.offset, part.size}, term});
    }
    done = end;
  };
  for (const LowRankTerm& term : args.low_rank) {
    split_until(term.first_col, nullptr);
    split_until(term.first_col + term.factors.right.cols, &term);
  }
  split_until(args.out.cols, nullptr);
  return tasks;
}

GemmBlock BlockOf(const MultiplyArgs& args, const Task& task) {
  const auto cut_rows = [&](const Matrix& m) { return m.Rows(task.rows.offset, task.rows.size); };
  const auto cut_cols = [&](const Matrix& m) { return m.Cols(task.cols.offset, task.cols.size); };
  GemmBlock block{.main = {cut_rows(args.main.left), cut_cols(args.main.right)},
                  .scale = args.scale,
                  .bias = cut_cols(args.bias),
                  .addend = cut_rows(cut_cols(args.addend)),
                  .out = cut_rows(cut_cols(args.out))};
  if (const LowRankTerm* term = task.term) {
    block.low_rank = {cut_rows(term->factors.left),
                      term->factors.right.Cols(task.cols.offset - term->first_col, task.cols.size)};
  }
  return block;
}

// Tasks that, taken in order by whichever thread is free, let all finish together. Each part of a
// task's rows packs its columns again, so a task is cut only where it would overrun a thread's
// share.
std::vector<Task> ShareEvenly(std::vector<Task> tasks, const Matrix& out, int threads) {
  const int64_t share = CeilDiv(out.rows * out.cols, threads);
  std::vector<int64_t> room(threads, share);
  for (size_t index = 0; index < tasks.size(); ++index) {
    Task task = tasks[index];
    int64_t& free = *std::ranges::max_element(room);
    if (task.rows.size * task.cols.size > free + share / 32) {
      const int64_t rows = RoundUp(CeilDiv(free, task.cols.size), kTileRows);
      if (rows < task.rows.size) {
        tasks.push_back({{task.rows.offset + rows, task.rows.size - rows}, task.cols, task.term});
        tasks[index].rows.size = task.rows.size = rows;
      }
    }
    free -= task.rows.size * task.cols.size;
  }
  return tasks;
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
  if (HasFewRows(args)) return MultiplyFewRows(pool, args, depth, pairs);
  const int64_t widest =
      RoundUp(std::min(kBlockFloats * per_word / depth, CeilDiv(args.out.cols, pool.threads())),
              kPanelCols);
  const std::vector<Task> tasks = ShareEvenly(SplitColumns(args, widest), args.out, pool.threads());
  pool.Run(std::ssize(tasks), [&](int64_t index, Scratch& scratch) {
    RunBlock(BlockOf(args, tasks[index]), depth, pairs, scratch);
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
