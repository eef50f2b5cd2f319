#ifndef TRAIND_ENGINE_CUDA_KERNELS_CACHED_ATTENTION_H_
#define TRAIND_ENGINE_CUDA_KERNELS_CACHED_ATTENTION_H_

#include <algorithm>
#include <climits>
#include <cstdint>
#include <memory>
#include <span>

#include "common/bytes.h"
#include "engine/cuda/gathered_paths.h"
#include "engine/cuda/kernels/span_table.h"
#include "engine/cuda/kernels/team.h"
#include "engine/cuda/kernels/warp_attention.h"

// Attention over a paged cache. A span has a query for each of its tokens and each head of a key
// head's group, and a warp takes a tile of those. So while decoding, one reading of the keys serves
// the whole group. Where tiles are too few to fill a GPU, their keys are split among more warps,
// whose results are joined by their log sums.
namespace traind::engine::kernels {

static_assert(kPageTokens % kStepKeys == 0);

// For each key head, a page has its keys and then its values.
template <typename T>
struct PagedCache {
  TRAIND_DEVICE T* KeyAt(const CachedSpan& span, int position, int64_t kv_head) const {
    return pages.at(spans.PageOf(span, position),
                    (2 * kv_head * kPageTokens + position % kPageTokens) * dim);
  }
  TRAIND_DEVICE T* ValueOf(T* key) const { return key + kPageTokens * dim; }

  View<T> pages;
  SpanTable spans;
  int dim;
};

template <typename T, int N>
struct AppendKeysAndValues {
  View<T> k, v;
  PagedCache<T> cache;

  TRAIND_DEVICE void operator()(int64_t token, int64_t col) const {
    const CachedSpan span = cache.spans.OfToken(token);
    const int position = span.cached + static_cast<int>(token) - span.first;
    T* const key = cache.KeyAt(span, position, col / cache.dim) + col % cache.dim;
    Store(Load<N>(k.at(token, col)), key);
    Store(Load<N>(v.at(token, col)), cache.ValueOf(key));
  }
};

// How some consecutive spans are divided among warps. If each has one token, this stays right as
// their sequences grow, so a graph can replay it.
struct AttentionGrid {
  // About twice as many as the largest cards run at once. It bounds the splits' results to 34 MiB.
  static constexpr int64_t kBusyWarps = 4096;

  AttentionGrid(const CachedAttentionArgs& args, std::span<const CachedSpan> spans)
      : first_span(static_cast<int>(spans.data() - args.spans.host.data())),
        end_span(first_span + static_cast<int>(spans.size())),
        first_token(spans.front().first),
        tokens(spans.back().first + spans.back().count - first_token),
        kv_heads(static_cast<int>(args.kv_heads())),
        group(static_cast<int>(args.heads() / kv_heads)),
        slices(static_cast<int>(CeilDiv(args.call.head_dim, kSliceCols))) {
    int64_t longest = 0;
    for (const CachedSpan& span : spans) {
      padding = std::max(padding, -span.count * group & (kTileQueries - 1));
      longest = std::max<int64_t>(longest, span.cached + span.count);
    }
    if (args.call.window > 0) longest = std::min(longest, args.call.window);
    tiles = (tokens * group + padding * (end_span - first_span)) / kTileQueries;
    splits = static_cast<int>(std::clamp<int64_t>(kBusyWarps / (tiles * kv_heads * slices), 1,
                                                  CeilDiv(longest, kPageTokens)));
  }

  // Each span has room for its tiles, and some for one that stays empty.
  TRAIND_DEVICE int FirstTile(const SpanTable& spans, int span) const {
    return ((spans[span].first - first_token) * group + padding * (span - first_span)) /
           kTileQueries;
  }
  TRAIND_DEVICE int SpanOfTile(const SpanTable& spans, int tile) const {
    int low = first_span, high = end_span;
    while (high - low > 1) {
      const int middle = (low + high) / 2;
      (FirstTile(spans, middle) <= tile ? low : high) = middle;
    }
    return low;
  }
  // Among the splits' results.
  TRAIND_DEVICE int PartRow(int token, int head, int split) const {
    return ((token - first_token) * kv_heads * group + head) * splits + split;
  }

  int first_span, end_span, first_token, tokens;
  int kv_heads, group, slices;
  // The most queries that a span's last tile lacks.
  int padding = 0;
  int tiles, splits;
};

// A warp for each slice of the output's columns, tile, key head and split, in that order, so that
// a block's warps share what they read.
template <typename T, int N>
struct AttendToCacheKernel {
  using Attention = WarpAttention<T, N>;

  AttentionGrid grid;
  PagedCache<T> cache;
  ScoreRule rule;
  View<T> q, out;
  View<float> log_sums;
  // Each split's output and log sum, where there are several.
  View<float> parts, part_log_sums;

  // `first` and `last` count the span's queries.
  struct Task {
    CachedSpan span;
    int first, last, kv_head, slice, split;
  };

  TRAIND_DEVICE void operator()(const Thread& thread) const {
    const Task task = TaskOf(static_cast<int>(thread.grid_index() / kWarpThreads));
    if (task.split >= grid.splits || task.first > task.last) return;
    const int lane = thread.index % kWarpThreads, upper = task.first + lane / 4;
    Attention attention(lane, {QueryOf(task, upper), QueryOf(task, upper + 8)}, cache.dim,
                        task.slice * kSliceCols);
    TakeKeys(task, attention);
    TRAIND_UNROLL
    for (int half = 0; half < 2; ++half) {
      const float log_sum = attention.Finish(half);
      const int query = upper + 8 * half;
      if (query > task.last) continue;
      const int token = TokenOf(task, query), head = HeadOf(task, query);
      const int row = grid.PartRow(token, head, task.split);
      if (parts.present()) {
        attention.template Write<kWide>(half, parts.at(row, 0));
      } else {
        attention.template Write<N>(half, out.at(token, head * cache.dim));
      }
      if (task.slice > 0 || lane % 4 > 0) continue;
      (parts.present() ? part_log_sums[row] : *log_sums.at(head, token)) = log_sum;
    }
  }

  TRAIND_DEVICE Task TaskOf(int warp) const {
    const int tile = warp / grid.slices % grid.tiles, rest = warp / grid.slices / grid.tiles;
    const int index = grid.SpanOfTile(cache.spans, tile);
    const CachedSpan span = cache.spans[index];
    const int first = (tile - grid.FirstTile(cache.spans, index)) * kTileQueries;
    const int last = Smaller(first + kTileQueries, span.count * grid.group) - 1;
    return {span, first, last, rest % grid.kv_heads, warp % grid.slices, rest / grid.kv_heads};
  }

  TRAIND_DEVICE int TokenOf(const Task& task, int query) const {
    return task.span.first + query / grid.group;
  }
  TRAIND_DEVICE int HeadOf(const Task& task, int query) const {
    return task.kv_head * grid.group + query % grid.group;
  }
  TRAIND_DEVICE int PositionOf(const Task& task, int query) const {
    return task.span.cached + query / grid.group;
  }
  // The last query fills up its tile.
  TRAIND_DEVICE typename Attention::Query QueryOf(const Task& task, int place) const {
    const int query = Smaller(place, task.last);
    return {q.at(TokenOf(task, query), HeadOf(task, query) * cache.dim), PositionOf(task, query)};
  }

  TRAIND_DEVICE void TakeKeys(const Task& task, Attention& attention) const {
    const int oldest = PositionOf(task, task.first) - (rule.window - 1);
    const int last = PositionOf(task, task.last);
    const int first_step = oldest > 0 ? oldest / kStepKeys : 0;
    const int share = ((last / kStepKeys - first_step) / grid.splits + 1) * kStepKeys;
    const int begin = first_step * kStepKeys + task.split * share;
    for (int first = begin; first < begin + share && first <= last; first += kStepKeys) {
      T* const keys = cache.KeyAt(task.span, first, task.kv_head);
      attention.Take(keys, cache.ValueOf(keys), first, last, rule);
    }
  }
};

// A team for each pack of the output, whose members share the splits.
template <typename T, int N>
struct JoinSplitsKernel {
  AttentionGrid grid;
  View<float> parts, part_log_sums;
  View<T> out;
  View<float> log_sums;
  int dim, team_size;

  TRAIND_DEVICE void operator()(const Thread& thread) const {
    const Team team(thread, team_size);
    const int packs = (dim + kWide - 1) / kWide, heads = grid.kv_heads * grid.group;
    const int id = static_cast<int>(team.id()), col = id % packs * kWide, head = id / packs % heads;
    const int token = grid.first_token + id / packs / heads;
    const int splits = token < grid.first_token + grid.tokens ? grid.splits : 0;
    const int first = grid.PartRow(token, head, 0);
    float largest = -INFINITY, total = 0;
    for (int split = team.member(); split < splits; split += team_size) {
      largest = fmaxf(largest, part_log_sums[first + split]);
    }
    largest = team.Max(largest);
    Pack<float, kWide> sums{};
    for (int split = team.member(); split < splits; split += team_size) {
      const float weight = expf(part_log_sums[first + split] - largest);
      total += weight;
      Add(Scaled(Load<kWide>(parts.at(first + split, col)), weight), sums);
    }
    total = team.Sum(total);
    team.SumEach(sums.at);
    if (splits == 0 || team.member() > 0) return;
    StoreWithin<N>(Scaled(sums, 1 / total), out.at(token, head * dim), col, dim);
    if (col == 0) *log_sums.at(head, token) = largest + logf(total);
  }
};

template <typename T, int N, typename Queue>
void AttendToCache(const Queue& queue, const TemporaryAllocator& allocate,
                   const AttentionArgs& call, const PagedCache<T>& cache,
                   const AttentionGrid& grid) {
  const int64_t queries = int64_t{grid.tokens} * grid.kv_heads * grid.group;
  const int64_t rows = queries * grid.splits, cols = RoundUp(cache.dim, kWide);
  const auto memory = grid.splits > 1 ? allocate(4 * rows * (cols + 1)) : nullptr;
  const Matrix parts = Matrix::Dense(memory.get(), DType::kF32, rows, cols);
  const Matrix part_log_sums = Matrix::Dense(parts.Rows(rows, 1).data, DType::kF32, 1, rows);
  const ScoreRule rule{
      call.ScoreScale(), SoftCap(call.soft_cap),
      call.window > 0 && call.window < INT_MAX ? static_cast<int>(call.window) : INT_MAX};
  const int64_t warps = int64_t{grid.tiles} * grid.kv_heads * grid.slices * grid.splits;
  queue.Launch(BlocksFor(warps * kWarpThreads),
               AttendToCacheKernel<T, N>{grid, cache, rule, call.q, call.out, call.log_sums, parts,
                                         part_log_sums});
  if (!parts.present()) return;
  const int team_size = std::min(kWarpThreads, TeamSizeFor(grid.splits / 2));
  queue.Launch(BlocksFor(queries * cols / kWide * team_size),
               JoinSplitsKernel<T, N>{grid, parts, part_log_sums, call.out, call.log_sums,
                                      cache.dim, team_size});
}

template <typename Queue>
void Run(const Queue& queue, const TemporaryAllocator& allocate, const CachedAttentionArgs& args) {
  const AttentionArgs& call = args.call;
  const bool wide =
      call.head_dim % kWide == 0 && AllowWide({call.q, call.k, call.v, call.out, args.cache});
  WithPack(call.q.dtype, wide, [&]<typename T, int N>() {
    const PagedCache<T> cache{args.cache, args.spans, static_cast<int>(call.head_dim)};
    if (call.k.present()) {
      ForEachPack<N>(queue, call.k.rows, call.k.cols,
                     AppendKeysAndValues<T, N>{call.k, call.v, cache});
    }
    // Prompts go apart from single tokens, which need more splits.
    for (auto rest = args.spans.host; !rest.empty();) {
      const auto end = std::ranges::find(rest, rest.front().count > 1,
                                         [](const CachedSpan& span) { return span.count == 1; });
      AttendToCache<T, N>(queue, allocate, call, cache, AttentionGrid(args, {rest.begin(), end}));
      rest = {end, rest.end()};
    }
  });
}

}  // namespace traind::engine::kernels

#endif  // TRAIND_ENGINE_CUDA_KERNELS_CACHED_ATTENTION_H_
