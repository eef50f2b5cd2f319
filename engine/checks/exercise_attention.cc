// Attention over packed sequences, over a forest, and over a cache.

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>
#include <vector>

#include "engine/checks/cached_passes.h"
#include "engine/checks/exercise.h"

namespace traind::engine {
namespace {

constexpr float kScoreCap = 1.5f;

// Queries, keys and values side by side, as the joined product leaves them.
std::array<Matrix, 3> JoinedHeads(Exercise& run, int64_t tokens) {
  const TwinShapes& shapes = run.shapes;
  const int64_t q = shapes.heads * shapes.head_dim, kv = shapes.kv_heads * shapes.head_dim;
  const Matrix all = run.Random(shapes.activation_dtype, tokens, q + 2 * kv, 2);
  return {all.Cols(0, q), all.Cols(q, kv), all.Cols(q + kv, kv)};
}

Matrix Sinks(Exercise& run) { return run.Random(run.shapes.weight_dtype, 1, run.shapes.heads, 3); }

// Without its spans.
AttentionArgs RandomAttention(Exercise& run, int64_t tokens, int64_t window) {
  const TwinShapes& shapes = run.shapes;
  const auto [q, k, v] = JoinedHeads(run, tokens);
  return {.q = q,
          .k = k,
          .v = v,
          .head_dim = shapes.head_dim,
          .window = window,
          .out = run.Random(q.dtype, q.rows, q.cols),
          .log_sums = run.Dense(shapes.heads, q.rows),
          .may_round = shapes.weight_dtype == DType::kBf16,
          .scale = shapes.forms.scales_scores
                       ? 0.7f / std::sqrt(static_cast<float>(shapes.head_dim))
                       : 0,
          .soft_cap = shapes.forms.caps_scores ? kScoreCap : 0};
}

// Calls `body` with the arguments for some spans: without a window, and with any that is given.
template <typename Body>
void WithSpans(Exercise& run, const TwinSpans& spans, int64_t window, const Body& body) {
  std::vector<int32_t> offsets(spans.lengths.size() + 1);
  std::partial_sum(spans.lengths.begin(), spans.lengths.end(), offsets.begin() + 1);
  for (const int64_t seen : {int64_t{0}, window}) {
    AttentionArgs args = RandomAttention(run, offsets.back(), seen);
    args.host_offsets = offsets;
    args.offsets = run.Indices(offsets);
    args.host_parents = spans.parents;
    body(args);
    if (window == 0) break;
  }
}

template <typename Body>
void WithSequencesAndAForest(Exercise& run, const Body& body) {
  const TwinShapes& shapes = run.shapes;
  run.AllowRoundedProducts();
  WithSpans(run, {shapes.lengths, {}}, shapes.window, body);
  // A window that cuts the forest's paths.
  WithSpans(run, shapes.forest,
            std::min<int64_t>(shapes.window, std::ranges::max(shapes.forest.lengths)), body);
}

}  // namespace

void ExerciseAttention(Exercise& run) { WithSequencesAndAForest(run, run.ops.Attention); }

void ExerciseCachedAttention(Exercise& run) {
  run.AllowRoundedProducts();
  const TwinShapes& shapes = run.shapes;
  const CachedPasses passes = CutIntoPasses(shapes.lengths, /*forks=*/true);
  const Matrix cache = run.Stale(shapes.activation_dtype, passes.pages,
                                 kPageTokens * 2 * shapes.kv_heads * shapes.head_dim);
  for (const PassSpans& batch : passes.batches) {
    const CachedSpans spans = batch.Place(run);
    run.ops.CachedAttention({RandomAttention(run, batch.tokens(), /*window=*/0), spans, cache});
    // As a layer that reads another's cache.
    AttentionArgs reader = RandomAttention(run, batch.tokens(), shapes.window);
    reader.k = reader.v = {};
    run.ops.CachedAttention({reader, spans, cache});
  }
}

void ExerciseAttentionBackward(Exercise& run) {
  WithSequencesAndAForest(run, [&](const AttentionArgs& forward) {
    run.twins.Attention(forward);
    if (run.shapes.forms.sinks) run.twins.AddSinks({Sinks(run), forward.out, forward.log_sums});
    const auto [q, k, v] = JoinedHeads(run, forward.q.rows);
    run.ops.AttentionBackward({forward, run.Random(q.dtype, q.rows, q.cols), q, k, v});
  });
}

void ExerciseAddSinks(Exercise& run) {
  run.ops.AddSinks({Sinks(run), run.Rows(run.shapes.heads * run.shapes.head_dim),
                    run.Dense(run.shapes.heads, run.tokens, 6)});
}

}  // namespace traind::engine
