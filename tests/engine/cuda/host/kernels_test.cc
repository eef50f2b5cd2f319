// The CUDA kernels' own source and launch logic, run on the host against their twins.

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <vector>

#include "engine/cuda/kernels/table.h"
#include "tests/engine/chosen_tokens.h"
#include "tests/engine/cuda/heap_device.h"
#include "tests/engine/cuda/host/host_gemm.h"
#include "tests/engine/cuda/host/host_queue.h"
#include "tests/engine/cuda/twins.h"
#include "tests/engine/delta_net_ops.h"
#include "tests/engine/random_forest.h"
#include "tests/engine/twin_forms.h"
#include "tests/engine/whole_sequences.h"

namespace traind::engine::kernels {
namespace {

void ExpectTwins(const TwinShapes& shapes, int64_t misalignment = 0) {
  HeapDevice device(misalignment);
  for (const ThreadOrder order : {ThreadOrder::kAscending, ThreadOrder::kDescending}) {
    for (const DType dtype : {DType::kF32, DType::kBf16}) {
      EXPECT_EQ(MismatchesOf(device, MakeOps(HostQueue{order}, RunGemmOnHost, HeapTemporary), dtype,
                             shapes),
                "")
          << NameOf(dtype) << ", hidden " << shapes.hidden;
    }
  }
}

TEST(Kernels, MatchTheirTwinsAtWidthsAroundAWarp) {
  for (const int64_t width : {31, 32, 33}) {
    ExpectTwins({.lengths = {1, static_cast<int32_t>(width) - 1},
                 .hidden = width,
                 .intermediate = width + 16,
                 .heads = 3,
                 .kv_heads = 1,
                 .head_dim = width / 2 * 2,
                 .vocab_slice = width,
                 .r = width - 16});
  }
}

TEST(Kernels, MatchTheirTwinsInTheFormsOfEveryFamily) {
  for (const TwinForms& forms : kOtherForms) {
    ExpectTwins({.lengths = {1, 9},
                 .hidden = 33,
                 .intermediate = 31,
                 .heads = 2,
                 .kv_heads = 1,
                 .head_dim = 18,
                 .window = 4,
                 .vocab_slice = 33,
                 .r = 2,
                 .forms = forms});
    ExpectTwins({.lengths = {3},
                 .hidden = 520,
                 .intermediate = 1032,
                 .heads = 1,
                 .kv_heads = 1,
                 .head_dim = 24,
                 .vocab_slice = 64,
                 .r = 1,
                 .forms = forms});
  }
}

TEST(Kernels, RoutingPrefersTheLowestOfEqualExpertsAndStaysValidWithoutNumbers) {
  ExpectRoutingOfOddLogits(MakeOps(HostQueue{}, RunGemmOnHost, HeapTemporary));
}

TEST(Kernels, RoutingMatchesItsTwinWithManyExperts) {
  HeapDevice device;
  const Ops routing = RoutingOf(MakeOps(HostQueue{}, RunGemmOnHost, HeapTemporary));
  EXPECT_EQ(MismatchesOf(device, routing, DType::kBf16, {.lengths = {30}, .forms = kManyExperts}),
            "");
}

TEST(Kernels, NormsMatchTheirTwinsWithManyGroupsAndNoWeight) {
  HeapDevice device;
  const Ops all = MakeOps(HostQueue{}, RunGemmOnHost, HeapTemporary);
  const Ops norms{.RmsNorm = all.RmsNorm, .RmsNormBackward = all.RmsNormBackward};
  // Rows of 8 groups of 12 are aligned, but their groups are not.
  for (const auto& [heads, head_dim] : {std::pair{35, 256}, {8, 12}}) {
    const TwinShapes shapes{
        .lengths = {3}, .heads = heads, .head_dim = head_dim, .forms = {.weightless_norm = true}};
    EXPECT_EQ(MismatchesOf(device, norms, DType::kBf16, shapes), "") << head_dim;
  }
}

// Strips are 16 queries tall here, so they begin inside sequences and span several.
TEST(Kernels, CappedAttentionMatchesItsTwinOverManyStripsInBoundedMemory) {
  HeapDevice device;
  int64_t held = 0, most_held = 0;
  const Ops all = MakeOps(HostQueue{}, RunGemmOnHost, [&](int64_t bytes) {
    most_held = std::max(most_held, held += bytes);
    return Buffer(std::malloc(bytes), [&held, bytes](void* data) {
      std::free(data);
      held -= bytes;
    });
  });
  const TwinShapes shapes{.lengths = {3, 1, 5, 270, 9},
                          .heads = 4,
                          .kv_heads = 2,
                          .head_dim = 4,
                          .window = 21,
                          .forms = {.caps_scores = true}};
  const Ops attention{.Attention = all.Attention, .AttentionBackward = all.AttentionBackward};
  EXPECT_EQ(MismatchesOf(device, attention, DType::kBf16, shapes), "");
  EXPECT_LE(most_held, 16 * 288 * shapes.heads * shapes.head_dim);
}

// Strips are 8 queries tall. The last forest's table takes several launches.
TEST(Kernels, AttentionMatchesItsTwinOnRandomForests) {
  HeapDevice device;
  const Ops all = MakeOps(HostQueue{}, RunGemmOnHost, HeapTemporary);
  const Ops attention{.Attention = all.Attention, .AttentionBackward = all.AttentionBackward};
  for (int seed = 0; seed <= 8; ++seed) {
    const TwinShapes shapes{
        .lengths = {1},
        .heads = 2,
        .kv_heads = 1 + seed / 2 % 2,
        .head_dim = 4,
        .window = 2 * seed + 1,
        .forms = {.caps_scores = seed % 3 == 0},
        .forest = seed < 8 ? RandomForest(seed, 7, 20) : RandomForest(seed, 45, 2)};
    EXPECT_EQ(MismatchesOf(device, attention, seed % 2 ? DType::kBf16 : DType::kF32, shapes), "")
        << seed;
  }
}

TEST(Kernels, DeltaNetMatchesItsTwinsInBothOrdersOfThreads) {
  HeapDevice device;
  const auto mismatches = [&](ThreadOrder order, DType dtype, const TwinShapes& shapes) {
    return MismatchesOf(device,
                        DeltaNetOps(MakeOps(HostQueue{order}, RunGemmOnHost, HeapTemporary)), dtype,
                        shapes);
  };
  EXPECT_EQ(mismatches(ThreadOrder::kAscending, DType::kF32,
                       {.lengths = {1, 129}, .delta_net = {1, 1, 8, 16, 4}}),
            "");
  EXPECT_EQ(mismatches(ThreadOrder::kDescending, DType::kF32,
                       {.lengths = {129}, .delta_net = {1, 1, 5, 3, 3}}),
            "");
  EXPECT_EQ(mismatches(ThreadOrder::kDescending, DType::kBf16,
                       {.lengths = {2}, .delta_net = {1, 1, 65, 67, 1}}),
            "");
}

// A wave of two heads divides a key head's three.
TEST(Kernels, TheDeltaRuleTakesHeadsInWavesOnUnalignedBuffers) {
  HeapDevice device(/*misalignment=*/8);
  const Ops ops =
      DeltaRuleInWaves(MakeOps(HostQueue{}, RunGemmOnHost, HeapTemporary), DeviceKind::kCuda, 2);
  EXPECT_EQ(MismatchesOf(device, ops, DType::kBf16, {.lengths = {3}, .delta_net = {1, 3, 8, 8, 4}}),
            "");
}

// A tile has several tokens, or a token several tiles; and a head has one slice or several.
TEST(Kernels, CachedAttentionEqualsTrainingsAtRandomCuts) {
  HeapDevice device;
  const TwinShapes cases[] = {
      {.lengths = {1, 64, 530}, .heads = 1, .kv_heads = 1, .head_dim = 8},
      {.lengths = {150, 2, 9}, .heads = 6, .kv_heads = 2, .head_dim = 6, .window = 70},
      {.lengths = {3, 12}, .heads = 17, .kv_heads = 1, .window = 1},
      {.lengths = {70, 1}, .heads = 1, .kv_heads = 1, .head_dim = 200},
      {.lengths = {5}, .heads = 2, .kv_heads = 1, .head_dim = 130, .forms = {.caps_scores = true}}};
  for (int seed = 0; TwinShapes shapes : cases) {
    shapes.activation_dtype = ++seed % 2 ? DType::kF32 : DType::kBf16;
    const Ops ops = MakeOps(HostQueue{}, RunGemmOnHost, HeapTemporary);
    EXPECT_EQ(DifferencesFromTraining(device, ops, shapes, seed), std::nullopt) << seed;
  }
}

TEST(Kernels, OneLongSequenceIsDecodedByManyBlocksInBoundedMemory) {
  const CachedSpan span{.count = 1, .cached = 131071};
  const CachedAttentionArgs llama_8b{.call = {.q = {.cols = 32 * 128}, .head_dim = 128},
                                     .spans = {.host = {&span, 1}},
                                     .cache = {.cols = kPageTokens * 2 * 8 * 128}};
  const AttentionGrid grid(llama_8b, llama_8b.spans.host);
  EXPECT_EQ(grid.tiles, 1);
  EXPECT_EQ(grid.kv_heads * grid.splits, AttentionGrid::kBusyWarps);
}

TEST(Kernels, ChooseTheTwinsTokensInBothOrdersOfThreads) {
  HeapDevice device;
  for (const auto& [order, dtype] : {std::pair{ThreadOrder::kAscending, DType::kF32},
                                     {ThreadOrder::kDescending, DType::kBf16}}) {
    const TokenChooser choose{device, MakeOps(HostQueue{order}, RunGemmOnHost, HeapTemporary),
                              dtype};
    for (const int64_t vocabulary : {1, 257, 10008}) ExpectTheTwinsTokens(choose, vocabulary);
    ExpectTokensOfOddLogits(choose);
  }
}

TEST(Kernels, MatchTheirTwinsOnOneTokenAndRankOne) {
  ExpectTwins(
      {.lengths = {1}, .hidden = 1, .intermediate = 2, .head_dim = 2, .vocab_slice = 1, .r = 1});
  ExpectTwins({.lengths = {1}, .r = 1});
}

TEST(Kernels, MatchTheirTwinsWhereARowTakesSeveralWarpsOrRounds) {
  ExpectTwins({.lengths = {5},
               .hidden = 1032,
               .intermediate = 16,
               .head_dim = 128,
               .vocab_slice = 2056,
               .r = 2});
  ExpectTwins({.lengths = {3},
               .hidden = 4104,
               .intermediate = 8,
               .head_dim = 80,
               .vocab_slice = 8200,
               .r = 1});
  ExpectTwins({.lengths = {3},
               .hidden = 577,
               .intermediate = 9,
               .head_dim = 24,
               .vocab_slice = 131,
               .r = 3});
}

TEST(Kernels, MatchTheirTwinsWhereAnAdapterTakesSeveralTiles) {
  ExpectTwins({.lengths = {2}, .hidden = 257, .intermediate = 24, .r = 33});
}

TEST(Kernels, MatchTheirTwinsOnUnalignedBuffers) {
  ExpectTwins({.lengths = {2, 7}, .vocab_slice = 64}, /*misalignment=*/8);
}

TEST(Kernels, AKernelThatMissesTheLastRowIsCaught) {
  HeapDevice device;
  Ops ops;
  ops.Gate = [](GateArgs args) {
    args.out = args.out.Top(args.out.rows - 1);
    kernels::Run(HostQueue{}, args);
  };
  EXPECT_THAT(MismatchesOf(device, ops, DType::kBf16, {}), testing::StartsWith("Gate gave"));
}

TEST(Kernels, RowsWhoseStrideIsUnalignedTakeTheNarrowPath) {
  constexpr int64_t kRows = 3, kCols = 16, kStride = 17;
  std::vector<float> from(kRows * kStride), to(kRows * kCols);
  for (size_t i = 0; i < from.size(); ++i) from[i] = static_cast<float>(i);
  kernels::Run(HostQueue{}, CopyArgs{{from.data(), DType::kF32, kRows, kCols, kStride},
                                     Matrix::Dense(to.data(), DType::kF32, kRows, kCols)});
  for (int64_t i = 0; i < std::ssize(to); ++i)
    EXPECT_EQ(to[i], from[i / kCols * kStride + i % kCols]);
}

TEST(Kernels, TheClippingNormCoversMoreSegmentsThanABlockHasThreads) {
  constexpr int64_t kCount = 300;
  std::vector<Segment> segments;
  for (int64_t i = 0; i < kCount; ++i) segments.push_back({i, 1});
  std::vector<float> values(kCount), grads(kCount, 2), firsts(kCount), seconds(kCount),
      squares(kCount, 4), deltas(kCount);
  const auto row = [](std::vector<float>& floats) {
    return Matrix::Dense(floats.data(), DType::kF32, 1, std::ssize(floats));
  };
  kernels::Run(HostQueue{}, AdamWArgs{row(values),
                                      row(grads),
                                      row(firsts),
                                      row(seconds),
                                      {segments, segments.data()},
                                      row(squares),
                                      /*max_grad_norm=*/1,
                                      /*learning_rate=*/0.1f,
                                      /*weight_decay=*/0,
                                      /*step=*/1,
                                      row(deltas)});
  EXPECT_THAT(firsts, testing::Each(testing::FloatNear(0.1f / std::sqrt(kCount), 1e-7f)));
}

TEST(Kernels, AMatrixOfAnotherDtypeIsRefused) {
  std::vector<float> floats(16);
  const GateArgs args{Matrix::Dense(floats.data(), DType::kF32, 1, 8),
                      {},
                      Matrix::Dense(floats.data(), DType::kBf16, 1, 8)};
  EXPECT_THROW(kernels::Run(HostQueue{}, args), std::logic_error);
}

}  // namespace
}  // namespace traind::engine::kernels
