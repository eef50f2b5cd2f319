// Tests that need a GPU, or a simulated one. TRAIND_TEST_DEVICE=cuda makes its absence a failure.

#include <cstdlib>
#include <numeric>
#include <vector>

#include "engine/checks/seeded_matrices.h"
#include "engine/cuda/cuda_backend.h"
#include "tests/engine/chosen_tokens.h"
#include "tests/engine/cuda/sampling.h"
#include "tests/engine/cuda/shared_pass.h"
#include "tests/engine/cuda/training.h"
#include "tests/engine/cuda/twins.h"
#include "tests/engine/delta_net_ops.h"
#include "tests/engine/random_forest.h"
#include "tests/engine/twin_forms.h"
#include "tests/engine/whole_sequences.h"
#include "tests/support/testing.h"

namespace traind::engine {
namespace {

class GpuTest : public testing::Test {
 protected:
  void SetUp() override {
    if (std::getenv("TRAIND_TEST_DEVICE") == nullptr && Must(ListCudaDevices()).empty()) {
      GTEST_SKIP() << "there is no GPU";
    }
    device_ = Must(OpenCudaDevice(0));
    ops_ = device_->FusedOps();
  }

  // Also fails where attention says that it has given up on cuDNN.
  void ExpectAttentionToMatch(const TwinShapes& shapes) const {
    const Ops attention{.Attention = ops_.Attention, .AttentionBackward = ops_.AttentionBackward};
    testing::internal::CaptureStderr();
    EXPECT_EQ(MismatchesOf(*device_, attention, DType::kBf16, shapes), "");
    EXPECT_EQ(testing::internal::GetCapturedStderr(), "");
  }

  // An op of each kind that a graph must hold: a library's, ATen's with temporaries, and ours.
  std::function<void()> Layer(SeededMatrices& seeded, std::span<const int32_t> offsets) const {
    constexpr int64_t kHead = 64, kWidth = 4 * kHead;
    const int64_t tokens = offsets.back();
    const Matrix x = seeded.Random(DType::kBf16, tokens, kWidth);
    const Matrix weight = seeded.Random(DType::kBf16, 3 * kWidth, kWidth, 0.1f);
    const Matrix qkv = seeded.Random(DType::kBf16, tokens, 3 * kWidth);
    const AttentionArgs attention{qkv.Cols(0, kWidth),
                                  qkv.Cols(kWidth, kWidth),
                                  qkv.Cols(2 * kWidth, kWidth),
                                  kHead,
                                  /*window=*/0,
                                  offsets,
                                  seeded.Indices({offsets.begin(), offsets.end()}),
                                  seeded.Random(DType::kBf16, tokens, kWidth),
                                  seeded.Dense(4, tokens)};
    const NormArgs norm{attention.out, seeded.Random(DType::kBf16, 1, kWidth), 1e-5f, x};
    return [=, this] {
      ops_.Multiply({.main = {x, weight.Transposed()}, .out = qkv});
      ops_.Attention(attention);
      ops_.RmsNorm(norm);
    };
  }

  const bool simulated_ = std::getenv("TRAIND_SIMULATOR") != nullptr;
  std::unique_ptr<Device> device_;
  Ops ops_;
};

TEST_F(GpuTest, OpsMatchTheirTwinsAtAwkwardSizes) {
  for (const DType dtype : {DType::kF32, DType::kBf16}) {
    for (const int64_t width : {31, 32, 33}) {
      const TwinShapes shapes{.hidden = width,
                              .intermediate = 3 * width,
                              .head_dim = width / 2 * 2,
                              .window = 9,
                              .vocab_slice = width,
                              .r = width - 16};
      EXPECT_EQ(MismatchesOf(*device_, ops_, dtype, shapes), "") << NameOf(dtype) << ", " << width;
    }
    EXPECT_EQ(MismatchesOf(*device_, ops_, dtype, {.lengths = {1, 1, 1}}), "") << NameOf(dtype);
  }
}

TEST_F(GpuTest, OpsMatchTheirTwinsInTheFormsOfEveryFamily) {
  for (const DType dtype : {DType::kF32, DType::kBf16}) {
    for (const TwinForms& forms : kOtherForms) {
      const TwinShapes shapes{.hidden = 33, .head_dim = 24, .window = 9, .forms = forms};
      EXPECT_EQ(MismatchesOf(*device_, ops_, dtype, shapes), "") << NameOf(dtype);
    }
  }
}

TEST_F(GpuTest, FlashAttentionTakesWindowsGroupsAndAModelsOwnScale) {
  ExpectAttentionToMatch({.head_dim = 16, .window = 5});
  ExpectAttentionToMatch({.heads = 8, .kv_heads = 1, .head_dim = 128});
  ExpectAttentionToMatch({.head_dim = 256, .forms = {.scales_scores = true}});
}

// Gemma 4's global heads go to the strips, and Qwen3.5's and gpt-oss's to FlashAttention.
TEST_F(GpuTest, AttentionTakesWideHeadsLargeGroupsAndSinks) {
  const std::vector<int32_t> lengths = simulated_ ? std::vector{1, 20} : std::vector{1, 129, 1100};
  for (const auto& [heads, kv_heads] : {std::pair{16, 1}, {16, 2}, {32, 4}}) {
    ExpectAttentionToMatch({.lengths = lengths,
                            .heads = heads,
                            .kv_heads = kv_heads,
                            .head_dim = 512,
                            .forms = {.sinks = false, .scales_scores = true}});
  }
  ExpectAttentionToMatch(
      {.lengths = lengths, .heads = 24, .kv_heads = 4, .head_dim = 256, .forms = {.sinks = false}});
  ExpectAttentionToMatch(
      {.lengths = {1, 200}, .heads = 8, .kv_heads = 1, .head_dim = 64, .window = 128});
}

TEST_F(GpuTest, RoutingMatchesItsTwinWithManyExperts) {
  EXPECT_EQ(MismatchesOf(*device_, RoutingOf(ops_), DType::kBf16, {.forms = kManyExperts}), "");
}

TEST_F(GpuTest, AttentionMatchesItsTwinOnRandomForests) {
  for (int seed = 0; seed < 6; ++seed) {
    SCOPED_TRACE(seed);
    ExpectAttentionToMatch({.lengths = {1},
                            .heads = 2,
                            .kv_heads = 1 + seed % 2,
                            .window = 1 + 9 * seed,
                            .forms = {.caps_scores = seed == 5},
                            .forest = RandomForest(seed, 7, simulated_ ? 50 : 400)});
  }
  // Spans of one token, and more paths than one chunk holds in either pass.
  ExpectAttentionToMatch(
      {.lengths = {1}, .forest = {{40, 1, 1, 1, 1, 1, 1}, {-1, 39, 39, 38, 38, 36, 44}}});
}

TEST_F(GpuTest, DeltaNetMatchesItsTwinsAtQwen35sHeadsAndOnRandomForests) {
  const Ops ops = DeltaNetOps(ops_);
  const int64_t heads = simulated_ ? 1 : 8;
  EXPECT_EQ(MismatchesOf(*device_, ops, DType::kF32,
                         {.lengths = {1, 130}, .delta_net = {heads, heads, 128, 128, 4}}),
            "");
  EXPECT_EQ(MismatchesOf(*device_, ops, DType::kBf16, Qwen35Check(1)), "");
  for (int seed = 0; seed < 2; ++seed) {
    EXPECT_EQ(MismatchesOf(*device_, ops, seed % 2 ? DType::kBf16 : DType::kF32,
                           {.lengths = {1},
                            .forest = RandomForest(seed, 9, 90),
                            .delta_net = {2, 4, 12, 20, 4 + seed}}),
              "")
        << seed;
  }
}

TEST_F(GpuTest, AGraphOfDeltaNetServesRowsOfOtherLengths) {
  constexpr int64_t kTokens = 200, kDim = 8;
  const auto train = [&](SeededMatrices& seeded, bool replays) {
    const auto rows = [&](int64_t cols) { return seeded.Random(DType::kBf16, kTokens, cols); };
    ChunkedForest forest({{0, 0, 0, kTokens}}, {});
    void* const table = seeded.Indices(forest.table()).data;
    const std::vector<float> scratch(
        kTokens * DeltaRuleScratchCols(DeviceKind::kCuda, {1, 1, kDim, kDim}, false));
    const Matrix weight = seeded.Random(DType::kBf16, 1, 4 * kDim), x = rows(kDim);
    const ShortConvArgs conv{x, Matrix::Dense(weight.data, DType::kBf16, kDim, 4), &forest,
                             rows(kDim)};
    const DeltaRuleArgs rule{rows(kDim),
                             rows(kDim),
                             conv.out,
                             rows(1),
                             rows(1),
                             seeded.Random(DType::kBf16, 1, 1, 1, -4),
                             weight.Cols(0, 1),
                             kDim,
                             &forest,
                             Matrix::Dense(seeded.Hold(scratch.data(), 4 * std::ssize(scratch)),
                                           DType::kF32, 1, std::ssize(scratch)),
                             rows(kDim)};
    const DeltaRuleBackwardArgs backward{rule,       rule.out, rows(kDim), rows(kDim),
                                         rows(kDim), rows(1),  rows(1)};
    const ShortConvBackwardArgs conv_backward{conv, backward.grad_v, rows(kDim)};
    int runs = 0;
    const auto work = [&] {
      ++runs;
      ops_.ShortConv(conv);
      ops_.DeltaRule(rule);
      ops_.DeltaRuleBackward(backward);
      ops_.ShortConvBackward(conv_backward);
    };
    for (const auto& offsets :
         {std::vector{0, 200, 200, 200}, {0, 64, 200, 200}, {0, 65, 130, 200}}) {
      forest = ChunkedForest(offsets, {});
      forest.SetDeviceTable(table);
      device_->Upload(forest.table().data(), table, forest.device_table().bytes());
      replays ? device_->Replay(0, work) : work();
    }
    return runs;
  };
  SeededMatrices eager(*device_), replayed(*device_);
  EXPECT_EQ(train(eager, false), 3);
  EXPECT_EQ(train(replayed, true), 2);
  EXPECT_EQ(replayed.Differences(eager, /*tolerance=*/0), std::nullopt);
}

// Llama's heads, gpt-oss's, Gemma 2's, Gemma 4's global ones, Falcon-7B's, and Qwen3.5's DeltaNet.
TEST_F(GpuTest, TheCachedOpsEqualTrainingsAtRandomCuts) {
  const TwinShapes cases[] = {
      {.heads = 8, .kv_heads = 2, .head_dim = 128},
      {.heads = 8, .kv_heads = 1, .head_dim = 64, .window = 128},
      {.heads = 2, .kv_heads = 1, .head_dim = 256, .window = 700, .forms = {.caps_scores = true}},
      {.heads = 8, .kv_heads = 1, .head_dim = 512},
      {.heads = 71, .kv_heads = 1, .head_dim = 64},
      {.forms = {.attends = false}, .delta_net = {1, 2, 128, 128, 4}}};
  for (int seed = 0; TwinShapes shapes : cases) {
    shapes.lengths = simulated_ ? std::vector{1, 9, 20} : std::vector{1, 129, 3000};
    shapes.weight_dtype = shapes.activation_dtype = DType::kBf16;
    ++seed;
    EXPECT_EQ(DifferencesFromTraining(*device_, ops_, shapes, seed), std::nullopt) << seed;
  }
}

TEST_F(GpuTest, ChoosesTheTwinsTokensInRealVocabularies) {
  const TokenChooser choose{*device_, ops_, DType::kBf16};
  for (const int64_t vocabulary : simulated_ ? std::vector{4104} : std::vector{50257, 262144}) {
    ExpectTheTwinsTokens(choose, vocabulary);
  }
  ExpectTokensOfOddLogits(choose);
}

// A capture fails if the host waits.
TEST_F(GpuTest, AGraphOfDecodingAttentionServesALongerSequence) {
  constexpr int64_t kDim = 16;
  const std::vector<int32_t> pages = {3, 0, 2, 1};
  const auto decode = [&](SeededMatrices& seeded, bool replays) {
    const auto row = [&] { return seeded.Random(DType::kBf16, 1, kDim); };
    const Matrix cache = seeded.Random(DType::kBf16, 1, 4 * kPageTokens * 2 * kDim);
    CachedSpan span{.count = 1};
    void* const placed = seeded.Hold(&span, sizeof span);
    const CachedAttentionArgs args{{.q = row(),
                                    .k = row(),
                                    .v = row(),
                                    .head_dim = kDim,
                                    .out = row(),
                                    .log_sums = seeded.Dense(1, 1)},
                                   {{&span, 1},
                                    static_cast<CachedSpan*>(placed),
                                    pages,
                                    seeded.Indices(pages).row<int32_t>(0),
                                    seeded.Indices({0})},
                                   Matrix::Dense(cache.data, cache.dtype, 4, cache.cols / 4)};
    int runs = 0;
    const auto work = [&] {
      ++runs;
      ops_.CachedAttention(args);
    };
    for (const int32_t cached : {70, 71, 250}) {
      span.cached = cached;
      device_->Upload(&span, placed, sizeof span);
      replays ? device_->Replay(0, work) : work();
    }
    return runs;
  };
  SeededMatrices eager(*device_), replayed(*device_);
  EXPECT_EQ(decode(eager, false), 3);
  EXPECT_EQ(decode(replayed, true), 2);
  EXPECT_EQ(replayed.Differences(eager, /*tolerance=*/0.01f), std::nullopt);
}

// cuDNN reads past the first row's end, and gets a copy of the last where too few tokens follow.
TEST_F(GpuTest, LongRowsOfAnyLengthMatchTheTwinBesideShortOnes) {
  for (const std::vector<int32_t>& lengths : {std::vector{1030, 1023, 1001}, {1100, 70, 1, 9}}) {
    ExpectAttentionToMatch({.lengths = lengths,
                            .heads = 2,
                            .kv_heads = 1,
                            .head_dim = 64,
                            .forms = {.scales_scores = true}});
  }
}

// Gemma 2's caps, Gemma 3's heads of 256 through FlashAttention, Falcon-7B's 71 heads, and
// Qwen3-MoE's router.
TEST_F(GpuTest, OpsMatchTheirTwinsAtOtherFamiliesShapes) {
  if (simulated_) GTEST_SKIP() << "too slow on the simulator";
  const TwinShapes families[] = {
      {.lengths = {1, 129, 1100},
       .hidden = 2304,
       .heads = 8,
       .kv_heads = 4,
       .head_dim = 256,
       .window = 700,
       .forms = kOtherForms.front()},
      {.lengths = {129, 382},
       .hidden = 1152,
       .heads = 4,
       .kv_heads = 1,
       .head_dim = 256,
       .window = 100,
       .forms = {.scales_scores = true}},
      {.hidden = 4544,
       .intermediate = 2048,
       .heads = 71,
       .kv_heads = 1,
       .head_dim = 64,
       .forms = {.activation = Activation::kGelu, .gated = false}},
      {.hidden = 2048, .intermediate = 768, .forms = {.experts = 128, .experts_per_token = 8}}};
  for (const TwinShapes& shapes : families) {
    EXPECT_EQ(MismatchesOf(*device_, ops_, DType::kBf16, shapes), "") << shapes.hidden;
  }
}

TEST_F(GpuTest, OpsMatchTheirTwinsAtRealShapes) {
  if (simulated_) GTEST_SKIP() << "too slow on the simulator";
  const TwinShapes llama_8b{.lengths = {1, 129, 382},
                            .hidden = 4096,
                            .intermediate = 14336,
                            .heads = 32,
                            .kv_heads = 8,
                            .head_dim = 128,
                            .window = 100,
                            .vocab_slice = 8192,
                            .r = 16};
  EXPECT_EQ(MismatchesOf(*device_, ops_, DType::kBf16, llama_8b), "");
  // On Hopper and Blackwell, these lengths go to cuDNN.
  const TwinShapes qwen_600m{.lengths = {1100, 1023},
                             .hidden = 1024,
                             .intermediate = 3072,
                             .heads = 16,
                             .kv_heads = 8,
                             .head_dim = 128,
                             .vocab_slice = 8192,
                             .r = 16};
  EXPECT_EQ(MismatchesOf(*device_, ops_, DType::kBf16, qwen_600m), "");
}

TEST_F(GpuTest, OtherFamiliesTrainAsOnTheCpu) {
  for (const TinyTraining& training : OtherFamilies()) {
    for (const DType dtype : {DType::kF32, DType::kBf16})
      ExpectTheCpusCurve(*device_, device_->kind(), dtype, training);
  }
}

TEST_F(GpuTest, DoraTrainsAsOnTheCpu) {
  for (const TinyTraining& training : WithDora()) {
    for (const DType dtype : {DType::kF32, DType::kBf16})
      ExpectTheCpusCurve(*device_, device_->kind(), dtype, training);
  }
}

TEST_F(GpuTest, OtherFamiliesSampleWithTheCpusLogProbabilities) {
  for (const TinyTraining& model : OtherFamilies()) {
    for (const DType dtype : {DType::kF32, DType::kBf16})
      ExpectTheCpusLogProbs(*device_, dtype, model);
  }
}

TEST_F(GpuTest, AdaptersThatShareAPassTrainAsEachDoesAlone) {
  // With experts, and with DoRA and dropout on the head.
  for (const TinyTraining& model : {OtherFamilies()[3], OtherFamilies()[4], WithDora()[1]}) {
    for (const DType dtype : {DType::kF32, DType::kBf16})
      ExpectASharedPassToChangeNothing(*device_, dtype, model);
  }
}

TEST_F(GpuTest, AReplayedGraphGivesTheBitsOfTheWorkItself) {
  constexpr int kRounds = 5;
  const std::vector<int32_t> ragged = {0, 7, 200}, long_row = {0, 1010};
  SeededMatrices eager(*device_), replayed(*device_);
  const std::vector plain_layers = {Layer(eager, ragged), Layer(eager, long_row)};
  const std::vector graphed_layers = {Layer(replayed, ragged), Layer(replayed, long_row)};
  int runs = 0;
  for (int round = 0; round < kRounds; ++round) {
    for (const uint64_t key : {0, 1}) {
      plain_layers[key]();
      device_->Replay(key, [&] {
        ++runs;
        graphed_layers[key]();
      });
    }
  }
  EXPECT_EQ(replayed.Differences(eager, /*tolerance=*/0), std::nullopt);
  // Each runs once as usual and once to be captured.
  EXPECT_EQ(runs, 2 * 2);
}

TEST_F(GpuTest, WorkThatCannotBeCapturedIsStillDoneEachTime) {
  if (simulated_) GTEST_SKIP() << "the simulator takes this for a fault";
  SeededMatrices eager(*device_), replayed(*device_);
  const std::vector<int32_t> offsets = {0, 7, 200};
  const auto plain_layer = Layer(eager, offsets), graphed_layer = Layer(replayed, offsets);
  for (int round = 0; round < 3; ++round) {
    plain_layer();
    device_->Replay(0, [&] {
      graphed_layer();
      device_->Synchronize();
    });
  }
  EXPECT_EQ(replayed.Differences(eager, /*tolerance=*/0), std::nullopt);
}

TEST_F(GpuTest, AnUploadLargerThanTheStagingRingLeavesItsSourceFreeAtOnce) {
  std::vector<int32_t> sent(10'000'001);
  std::iota(sent.begin(), sent.end(), 0);
  const int64_t bytes = 4 * std::ssize(sent);
  const Buffer buffer = device_->Allocate(bytes);
  std::vector<int32_t> scratch = sent;
  device_->Upload(scratch.data(), buffer.get(), bytes);
  std::ranges::fill(scratch, -1);
  device_->Download(buffer.get(), scratch.data(), bytes);
  EXPECT_TRUE(scratch == sent);
}

TEST_F(GpuTest, ThePeakCountsABufferThatHasBeenFreed) {
  constexpr int64_t kBytes = 1 << 28;
  const int64_t before = device_->PeakBytes();
  device_->Allocate(kBytes);
  EXPECT_GT(device_->PeakBytes(), before + kBytes / 2);
}

}  // namespace
}  // namespace traind::engine
