// DeltaNet's ops over packed sequences, over a forest, and after cached states.

#include <algorithm>
#include <array>
#include <numeric>
#include <vector>

#include "engine/checks/cached_passes.h"
#include "engine/checks/exercise.h"
#include "engine/ops/delta_net.h"

namespace traind::engine {
namespace {

// The twins take a token at a time, and a third chunk has nothing new to show.
constexpr int32_t kLongestRecurrence = 2 * kChunkTokens + 5;

ChunkedForest PlacedForest(Exercise& run, const TwinSpans& spans) {
  std::vector<int32_t> offsets(spans.lengths.size() + 1);
  std::partial_sum(spans.lengths.begin(), spans.lengths.end(), offsets.begin() + 1);
  ChunkedForest forest(offsets, spans.parents);
  forest.SetDeviceTable(run.Indices(forest.table()).data);
  return forest;
}

// They end in an empty span, as a padded batch does.
ChunkedForest PlacedSequences(Exercise& run) {
  TwinSpans spans{run.shapes.lengths};
  for (int32_t& length : spans.lengths) length = std::min(length, kLongestRecurrence);
  spans.lengths.push_back(0);
  return PlacedForest(run, spans);
}

Matrix TokenRows(Exercise& run, int64_t tokens, int64_t cols, float spread = 1, float centre = 0) {
  return run.Random(run.shapes.activation_dtype, tokens, cols, spread, centre);
}

ShortConvArgs RandomConv(Exercise& run, int64_t tokens, const ChunkedForest* forest = nullptr) {
  const int64_t channels = run.shapes.delta_net.conv_size(),
                width = run.shapes.delta_net.conv_width;
  const Matrix weight = run.Weight(1, channels * width);
  return {.x = TokenRows(run, tokens, channels, 2),
          .weight = Matrix::Dense(weight.data, weight.dtype, channels, width),
          .forest = forest,
          .out = TokenRows(run, tokens, channels)};
}

std::array<Matrix, 3> JoinedForRule(Exercise& run, int64_t tokens) {
  const DeltaNetConfig& net = run.shapes.delta_net;
  const int64_t keys = net.key_size();
  // Off centre, as SiLU leaves them, so that keys overlap and correct each other.
  const Matrix all = TokenRows(run, tokens, net.conv_size(), 1, 0.4f);
  return {all.Cols(0, keys), all.Cols(keys, keys), all.Cols(2 * keys, net.value_size())};
}

// A weak decay keeps the state across chunks. A strong one takes turns with none at all, and would
// overflow if it were ever divided by.
enum class Decay { kWeak, kStrong };

// Without its forest and scratch.
DeltaRuleArgs RuleInputs(Exercise& run, int64_t tokens, Decay decay) {
  const DeltaNetConfig& net = run.shapes.delta_net;
  const bool strong = decay == Decay::kStrong;
  const auto [q, k, v] = JoinedForRule(run, tokens);
  return {.q = q,
          .k = k,
          .v = v,
          .b = TokenRows(run, tokens, net.value_heads, 3),
          .a = TokenRows(run, tokens, net.value_heads, strong ? 30 : 2, strong ? -5 : -6),
          .decay_log = run.Random(run.shapes.weight_dtype, 1, net.value_heads, 1, strong ? 2 : 0),
          .decay_bias = run.Weight(1, net.value_heads),
          .key_dim = net.key_dim,
          .out = TokenRows(run, tokens, v.cols)};
}

DeltaRuleArgs RandomRule(Exercise& run, const ChunkedForest& forest, Decay decay) {
  DeltaRuleArgs args = RuleInputs(run, forest.tokens(), decay);
  args.forest = &forest;
  // A GPU needs the most.
  args.scratch =
      run.Stale(DType::kF32, forest.tokens(),
                DeltaRuleScratchCols(DeviceKind::kCuda, run.shapes.delta_net, /*may_fork=*/true));
  return args;
}

template <typename Body>
void WithRandomRules(Exercise& run, const Body& body) {
  const ChunkedForest sequences = PlacedSequences(run),
                      forest = PlacedForest(run, run.shapes.forest);
  body(RandomRule(run, sequences, Decay::kWeak));
  body(RandomRule(run, forest, Decay::kWeak));
  body(RandomRule(run, PlacedForest(run, {{kChunkTokens + 9}}), Decay::kStrong));
}

}  // namespace

void ExerciseShortConv(Exercise& run) {
  for (const ChunkedForest& forest : {PlacedSequences(run), PlacedForest(run, run.shapes.forest)}) {
    run.ops.ShortConv(RandomConv(run, forest.tokens(), &forest));
  }
}

void ExerciseCachedShortConv(Exercise& run) {
  const DeltaNetConfig& net = run.shapes.delta_net;
  const CachedPasses passes = CutIntoPasses(run.shapes.lengths, /*forks=*/false);
  const Matrix history =
      run.Stale(run.shapes.activation_dtype, passes.slots, net.conv_width * net.conv_size())
          .Cols(0, (net.conv_width - 1) * net.conv_size());
  for (const PassSpans& batch : passes.batches) {
    const ShortConvArgs conv = RandomConv(run, batch.tokens());
    run.ops.CachedShortConv({conv.x, conv.weight, conv.out, batch.Place(run), history});
  }
}

void ExerciseShortConvBackward(Exercise& run) {
  for (const ChunkedForest& forest : {PlacedSequences(run), PlacedForest(run, run.shapes.forest)}) {
    const ShortConvArgs forward = RandomConv(run, forest.tokens(), &forest);
    run.ops.ShortConvBackward({forward, forward.out, forward.x});
  }
}

void ExerciseDeltaRule(Exercise& run) { WithRandomRules(run, run.ops.DeltaRule); }

void ExerciseCachedDeltaRule(Exercise& run) {
  const DeltaNetConfig& net = run.shapes.delta_net;
  const CachedPasses passes = CutIntoPasses(run.shapes.lengths, /*forks=*/false);
  const Matrix states = run.Stale(DType::kF32, passes.slots, net.key_dim * net.value_size());
  for (const PassSpans& batch : passes.batches) {
    const DeltaRuleArgs in = RuleInputs(
        run, batch.tokens(), &batch == &passes.batches.front() ? Decay::kStrong : Decay::kWeak);
    run.ops.CachedDeltaRule({in.q, in.k, in.v, in.b, in.a, in.decay_log, in.decay_bias, in.key_dim,
                             in.out, batch.Place(run), states});
  }
}

void ExerciseDeltaRuleBackward(Exercise& run) {
  WithRandomRules(run, [&](const DeltaRuleArgs& forward) {
    const auto [q, k, v] = JoinedForRule(run, forward.q.rows);
    run.ops.DeltaRuleBackward({forward, forward.out, q, k, v, forward.b, forward.a});
  });
}

}  // namespace traind::engine
