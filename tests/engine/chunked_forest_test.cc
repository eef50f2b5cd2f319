#include "engine/ops/chunked_forest.h"

#include <numeric>

#include "engine/ops/delta_net.h"
#include "tests/engine/random_forest.h"
#include "tests/support/testing.h"

namespace traind::engine {
namespace {

ChunkedForest Chunked(const TwinSpans& spans) {
  std::vector<int32_t> offsets(spans.lengths.size() + 1);
  std::partial_sum(spans.lengths.begin(), spans.lengths.end(), offsets.begin() + 1);
  return {offsets, spans.parents};
}

// How many of a CPU's key heads, or a GPU's value heads, the planned scratch takes at once.
int64_t PlannedWave(const ChunkedForest& forest, DeviceKind device, bool may_fork) {
  const DeltaNetConfig net{16, 16, 128, 128, 4};
  const auto rows = [&](int64_t cols) { return Matrix{.rows = forest.tokens(), .cols = cols}; };
  const DeltaRuleArgs args{
      .q = rows(net.key_size()),
      .v = rows(net.value_size()),
      .b = rows(net.value_heads),
      .key_dim = net.key_dim,
      .forest = &forest,
      .scratch = {.rows = forest.tokens(), .cols = DeltaRuleScratchCols(device, net, may_fork)}};
  return args.WaveOf(16, device);
}

TEST(ChunkedForestTest, EachChunkIsOnOnePathAndStartsFromItsParentsSlot) {
  for (int seed = 0; seed < 200; ++seed) {
    SCOPED_TRACE(seed);
    const TwinSpans spans = RandomForest(seed, 2 + seed % 20, 1 + seed);
    const ChunkedForest forest = Chunked(spans);
    std::vector<int32_t> before, slot_after(forest.tokens(), -1);
    for (size_t span = 0; span < spans.lengths.size(); ++span) {
      before.push_back(spans.parents[span]);
      for (int32_t i = 1; i < spans.lengths[span]; ++i) before.push_back(std::ssize(before) - 1);
    }
    for (int64_t chunk = 0; chunk < forest.chunks(); ++chunk) {
      const Range tokens = forest.TokensOf(chunk);
      ASSERT_THAT(tokens.size(), testing::AllOf(testing::Gt(0), testing::Le(kChunkTokens)));
      for (int64_t i = tokens.first + 1; i < tokens.end; ++i) ASSERT_EQ(before[i], i - 1);
      const int32_t parent = before[tokens.first], exit = forest.at(kExitSlot, chunk);
      ASSERT_EQ(forest.at(kEntrySlot, chunk), parent < 0 ? -1 : slot_after[parent]);
      ASSERT_EQ(forest.at(kEntrySlot, chunk) < 0, parent < 0);
      ASSERT_TRUE(exit < 0 || std::ranges::count(slot_after, exit) == 0);
      slot_after[tokens.end - 1] = exit;
    }
    EXPECT_EQ(forest.TokensOf(forest.chunks() - 1).end, forest.tokens());
    EXPECT_EQ(forest.trees(), std::ranges::count(spans.parents, -1));
    EXPECT_LE(2 * forest.slots(), forest.tokens());
  }
}

TEST(ChunkedForestTest, SequencesHaveCountsThatTheirLengthsDoNotChange) {
  const ChunkedForest even = Chunked({{64, 64, 64, 64}}), ragged = Chunked({{65, 190, 1, 0}});
  EXPECT_EQ(even.chunks(), ragged.chunks());
  EXPECT_EQ(even.trees(), ragged.trees());
  EXPECT_EQ(even.slots(), ragged.slots());
  EXPECT_EQ(ragged.TokensOf(ragged.chunks() - 1).size(), 0);
  EXPECT_EQ(ragged.ChunksOf(ragged.trees() - 1).size(), 0);
}

TEST(ChunkedForestTest, ThePlannedScratchServesAnyNumberOfRowsAndForks) {
  constexpr int32_t kTeeth = 2000;
  // Each token of the first span has a second successor.
  TwinSpans comb{{kTeeth}, {-1}};
  for (int32_t token = kTeeth - 2; token >= 0; --token) {
    comb.lengths.push_back(1);
    comb.parents.push_back(token);
  }
  for (const DeviceKind device : {DeviceKind::kCpu, DeviceKind::kCuda}) {
    EXPECT_EQ(PlannedWave(Chunked({std::vector(kTeeth, 1)}), device, false), 16);
    EXPECT_EQ(PlannedWave(Chunked({{kTeeth}}), device, false), 16);
    EXPECT_EQ(PlannedWave(Chunked({{kTeeth, 90, 70}, {-1, 500, 499}}), device, true), 16);
    EXPECT_EQ(PlannedWave(Chunked(comb), device, true), 1);
  }
}

TEST(ChunkedForestTest, SpansThatAreNotInDepthFirstOrderAreRefused) {
  EXPECT_THROW(Chunked({{5, 2, 2}, {-1, 1, 3}}), std::logic_error);
}

}  // namespace
}  // namespace traind::engine
