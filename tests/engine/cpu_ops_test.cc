#include "engine/ops/cpu/cpu_ops.h"

#include <hwy/targets.h>

#include <numeric>

#include "common/random.h"
#include "engine/checks/exercise.h"
#include "engine/checks/seeded_matrices.h"
#include "engine/checks/twin_check.h"
#include "engine/device/cpu_device.h"
#include "engine/ops/reference/reference_ops.h"
#include "tests/engine/chosen_tokens.h"
#include "tests/engine/delta_net_ops.h"
#include "tests/engine/random_forest.h"
#include "tests/engine/twin_forms.h"
#include "tests/engine/whole_sequences.h"
#include "tests/support/testing.h"

namespace traind::engine {
namespace {

std::string Mismatches(TwinShapes shapes, int threads, bool bf16_products = false) {
  shapes.bf16_products = bf16_products;
  ThreadPool pool(threads);
  std::string all;
  for (const auto& [op, detail] : CompareWithTwins(*OpenCpuDevice(1), CpuOps(pool, bf16_products),
                                                   ReferenceOps(DeviceKind::kCpu, 1), shapes)) {
    all += op + " " + detail + "\n";
  }
  return all;
}

class CpuOpsTest : public testing::TestWithParam<int64_t> {
 protected:
  void SetUp() override {
    if ((hwy::SupportedTargets() & GetParam()) == 0)
      GTEST_SKIP() << "this CPU lacks the instructions";
    hwy::DisableTargets(GetParam() - 1);
    ASSERT_EQ(CpuVectorTarget(), hwy::TargetName(GetParam()));
  }
  void TearDown() override { hwy::DisableTargets(0); }
};

TEST_P(CpuOpsTest, MatchTheirTwinsAtAwkwardWidths) {
  for (const int32_t width : {31, 32, 33}) {
    for (const DType weights : {DType::kF32, DType::kBf16}) {
      const TwinShapes shapes{weights,   DType::kF32, {1, width, 2}, width,     2 * width + 1, 3, 1,
                              2 * width, 5,           width,         width - 29};
      EXPECT_EQ(Mismatches(shapes, 2), "") << width;
    }
  }
}

TEST_P(CpuOpsTest, MatchTheirTwinsInTheFormsOfEveryFamily) {
  for (const TwinForms& forms : kOtherForms) {
    for (const int32_t width : {31, 32, 33}) {
      const TwinShapes shapes{.weight_dtype = DType::kBf16,
                              .lengths = {1, 5 * width, 2},
                              .hidden = width,
                              .intermediate = 2 * width + 1,
                              .head_dim = 2 * width,
                              .window = 70,
                              .vocab_slice = width,
                              .forms = forms};
      EXPECT_EQ(Mismatches(shapes, 2, /*bf16_products=*/width == 33), "") << width;
    }
  }
}

TEST_P(CpuOpsTest, RoutingPrefersTheLowestOfEqualExpertsAndStaysValidWithoutNumbers) {
  ThreadPool pool(1);
  ExpectRoutingOfOddLogits(CpuOps(pool, false));
}

TEST_P(CpuOpsTest, MatchTheirTwinsWithManyExpertsAndManyGroupsInARow) {
  ThreadPool pool(2);
  const Ops all = CpuOps(pool, false);
  for (const Ops& ops :
       {RoutingOf(all), Ops{.RmsNorm = all.RmsNorm, .RmsNormBackward = all.RmsNormBackward}}) {
    TwinShapes shapes{
        .weight_dtype = DType::kBf16, .heads = 35, .head_dim = 256, .forms = kManyExperts};
    shapes.forms.weightless_norm = true;
    EXPECT_THAT(CompareWithTwins(*OpenCpuDevice(1), ops, ReferenceOps(DeviceKind::kCpu, 1), shapes),
                testing::IsEmpty());
  }
}

TEST_P(CpuOpsTest, MatchTheirTwinsAcrossEveryBlockBoundary) {
  for (const bool bf16_products : {false, true}) {
    const TwinShapes shapes{DType::kBf16, DType::kF32, {530, 49}, 1601, 417, 2, 1,
                            16,           270,         130,       17};
    EXPECT_EQ(Mismatches(shapes, 3, bf16_products), "");
  }
}

TEST_P(CpuOpsTest, MatchTheirTwinsAtRandomShapes) {
  uint64_t key = 7;
  const auto upto = [&](int most) { return static_cast<int32_t>(1 + (key = Mix(key, 0)) % most); };
  for (int trial = 0; trial < 25; ++trial) {
    const int64_t kv_heads = upto(3);
    const TwinShapes shapes{upto(2) == 1 ? DType::kF32 : DType::kBf16,
                            DType::kF32,
                            {upto(70), upto(20)},
                            upto(90),
                            1 + upto(150),
                            kv_heads * upto(3),
                            kv_heads,
                            2 * upto(40),
                            upto(30) - 1,
                            upto(99),
                            upto(70)};
    EXPECT_EQ(Mismatches(shapes, upto(4), upto(2) == 1), "") << "trial " << trial;
  }
}

// A false alarm in a job's own comparison would cost it the fused op.
TEST_P(CpuOpsTest, RoundedAttentionMatchesItsTwinAtRealHeadSizes) {
  for (const int64_t head_dim : {64, 80, 128, 256, 512}) {
    TwinShapes shapes{DType::kBf16, DType::kF32, {1, 12, 261}, 8, 8, 4, 2, head_dim, 100};
    shapes.forms.sinks = false;
    shapes.forest = {{61, 50, 21, 1, 3}, {-1, 44, 100, 116, -1}};
    EXPECT_EQ(Mismatches(shapes, 2, true), "") << head_dim;
    if (head_dim > 256) continue;
    shapes.forms = kOtherForms.front();
    EXPECT_EQ(Mismatches(shapes, 2, true), "") << head_dim << ", capped";
  }
}

TEST_P(CpuOpsTest, AttentionMatchesItsTwinOnRandomForests) {
  ThreadPool pool(2);
  for (int seed = 0; seed < 16; ++seed) {
    const Ops all = CpuOps(pool, /*bf16_products=*/seed % 2 == 1);
    const TwinShapes shapes{
        .weight_dtype = DType::kBf16,
        .lengths = {1},
        .heads = 2,
        .kv_heads = 1 + seed / 2 % 2,
        .window = 1 + seed * seed,
        .bf16_products = seed % 2 == 1,
        .forms = {.caps_scores = seed % 3 == 0},
        .forest = RandomForest(seed, 2 + seed, seed % 5 == 4 ? 9 : 260 - 10 * seed)};
    for (const auto& [op, detail] :
         CompareWithTwins(*OpenCpuDevice(1),
                          {.Attention = all.Attention, .AttentionBackward = all.AttentionBackward},
                          ReferenceOps(DeviceKind::kCpu, 1), shapes)) {
      ADD_FAILURE() << op << " " << detail << ", seed " << seed;
    }
  }
}

// Both passes, with two heads and one key head. A row of `in` is q, k, v and the output's gradient.
// The result's has the gradients of q, k and v, and the output.
constexpr int64_t kForestHead = 8, kForestCols = 6 * kForestHead;
Matrix BothPasses(const Ops& ops, SeededMatrices& seeded, const Matrix& in, const TwinSpans& spans,
                  int64_t window) {
  constexpr int64_t kDim = kForestHead;
  std::vector<int32_t> offsets(spans.lengths.size() + 1);
  std::partial_sum(spans.lengths.begin(), spans.lengths.end(), offsets.begin() + 1);
  const Matrix out = seeded.Dense(in.rows, kForestCols);
  const AttentionArgs args{.q = in.Cols(0, 2 * kDim),
                           .k = in.Cols(2 * kDim, kDim),
                           .v = in.Cols(3 * kDim, kDim),
                           .head_dim = kDim,
                           .window = window,
                           .host_offsets = offsets,
                           .out = out.Cols(4 * kDim, 2 * kDim),
                           .log_sums = seeded.Dense(2, in.rows),
                           .may_round = true,
                           .soft_cap = 2,
                           .host_parents = spans.parents};
  ops.Attention(args);
  ops.AttentionBackward({args, in.Cols(4 * kDim, 2 * kDim), out.Cols(0, 2 * kDim),
                         out.Cols(2 * kDim, kDim), out.Cols(3 * kDim, kDim)});
  return out;
}

TEST_P(CpuOpsTest, ThreadsChangeNoBitOfAttentionOverAForest) {
  const auto device = OpenCpuDevice(1);
  const TwinSpans forest = RandomForest(1, 12, 300);
  const auto attend = [&](int threads, bool bf16_products) {
    ThreadPool pool(threads);
    SeededMatrices seeded(*device);
    const Matrix in =
        seeded.Dense(std::reduce(forest.lengths.begin(), forest.lengths.end()), kForestCols);
    const Matrix out = BothPasses(CpuOps(pool, bf16_products), seeded, in, forest, 0);
    return std::vector(out.row<float>(0), out.row<float>(out.rows));
  };
  for (const bool bf16_products : {false, true}) {
    const std::vector<float> alone = attend(1, bf16_products);
    for (const int threads : {2, 7, 19})
      EXPECT_TRUE(attend(threads, bf16_products) == alone) << threads;
  }
}

TEST_P(CpuOpsTest, ThreadsChangeNoBitOfAProduct) {
  const auto device = OpenCpuDevice(1);
  const auto multiply = [&](int threads, bool bf16_products) {
    ThreadPool pool(threads);
    SeededMatrices seeded(*device);
    const LowRankTerm term[] = {{{seeded.Dense(53, 5), seeded.Dense(5, 333)}, 70}};
    const MultiplyArgs args{.main = {seeded.Dense(53, 700), seeded.Random(DType::kBf16, 700, 601)},
                            .low_rank = term,
                            .scale = 0.3f,
                            .addend = seeded.Dense(53, 601),
                            .out = seeded.Dense(53, 601)};
    CpuOps(pool, bf16_products).Multiply(args);
    return std::vector(args.out.row<float>(0), args.out.row<float>(args.out.rows));
  };
  for (const bool bf16_products : {false, true}) {
    const std::vector<float> alone = multiply(1, bf16_products);
    for (const int threads : {2, 3, 7, 16}) {
      EXPECT_TRUE(multiply(threads, bf16_products) == alone) << threads;
    }
  }
}

void ExpectTheTwinsResults(const Ops& ops, const TwinShapes& shapes) {
  for (const auto& [op, detail] :
       CompareWithTwins(*OpenCpuDevice(1), ops, ReferenceOps(DeviceKind::kCpu, 1), shapes)) {
    ADD_FAILURE() << op << " " << detail;
  }
}

TEST_P(CpuOpsTest, DeltaNetMatchesItsTwinsAcrossChunksAndForks) {
  ThreadPool pool(3);
  const Ops all = CpuOps(pool, false);
  for (const int64_t key_heads : {1, 2}) {
    ExpectTheTwinsResults(DeltaNetOps(all), Qwen35Check(key_heads));
  }
  constexpr DeltaNetConfig kNets[] = {
      {1, 1, 16, 80, 4}, {2, 4, 31, 33, 1}, {3, 3, 70, 5, 8}, {1, 3, 2, 1, 2}};
  for (int seed = 0; const DeltaNetConfig& net : kNets) {
    SCOPED_TRACE(++seed);
    ExpectTheTwinsResults(DeltaNetOps(all), {.weight_dtype = seed % 2 ? DType::kBf16 : DType::kF32,
                                             .lengths = {1, 63 + seed, 0, 126 + seed},
                                             .forest = RandomForest(seed, 7 * seed, 150 >> seed),
                                             .delta_net = net});
  }
  ExpectTheTwinsResults(DeltaRuleInWaves(all, DeviceKind::kCpu, 2),
                        {.forest = RandomForest(9, 5, 140), .delta_net = {3, 6, 8, 8, 4}});
}

TEST_P(CpuOpsTest, ThreadsChangeNoBitOfDeltaNet) {
  const auto device = OpenCpuDevice(1);
  const TwinShapes shapes{.forest = RandomForest(1, 12, 100), .delta_net = {3, 6, 20, 24, 4}};
  const auto run = [&](int threads, void (*exercise)(Exercise&)) {
    ThreadPool pool(threads);
    const Ops ops = CpuOps(pool, false);
    Exercise results(*device, shapes, ops, ops);
    exercise(results);
    return SeededMatrices(std::move(results));
  };
  for (const auto exercise : {ExerciseShortConv, ExerciseShortConvBackward, ExerciseDeltaRule,
                              ExerciseDeltaRuleBackward}) {
    EXPECT_EQ(run(7, exercise).Differences(run(1, exercise), /*tolerance=*/0), std::nullopt);
  }
}

TEST_P(CpuOpsTest, CutsNeighboursAndThreadsChangeNoBitOfTheCachedOps) {
  const auto device = OpenCpuDevice(1);
  ThreadPool alone(1), several(3);
  for (int seed = 0; seed < 6; ++seed) {
    SCOPED_TRACE(seed);
    const bool rounds = seed % 2 == 1;
    const TwinShapes shapes{.weight_dtype = DType::kBf16,
                            .lengths = {1, 64, 600 - 70 * seed, 5},
                            .heads = (1 + seed) * (1 + seed % 2),
                            .kv_heads = 1 + seed % 2,
                            .head_dim = 64 - 6 * seed,
                            .window = seed < 2 ? 0 : 19 * seed,
                            .bf16_products = rounds,
                            .forms = {.caps_scores = seed % 3 == 2},
                            .delta_net = {1, 2, 7 + seed, 70 - 3 * seed, 1 + seed}};
    const Ops ops = CpuOps(alone, rounds);
    EXPECT_EQ(DifferencesFromTraining(*device, ops, shapes, seed), std::nullopt);
    WholeSequences one(*device, shapes), other(*device, shapes);
    one.Sample(ops, seed);
    other.Sample(CpuOps(several, rounds), 100 + seed);
    EXPECT_EQ(other.Differences(one, /*tolerance=*/0), std::nullopt);
  }
}

TEST_P(CpuOpsTest, ChooseTheTwinsTokensInVocabulariesOfAnySize) {
  const auto device = OpenCpuDevice(1);
  ThreadPool pool(2);
  const TokenChooser choose{*device, CpuOps(pool, false)};
  for (const int64_t vocabulary : {1, 15, 16, 17, 1000, 20011}) {
    ExpectTheTwinsTokens(choose, vocabulary);
  }
  ExpectTokensOfOddLogits(choose);
}

INSTANTIATE_TEST_SUITE_P(EachInstructionSet, CpuOpsTest,
                         testing::Values(HWY_SSE2, HWY_AVX2, HWY_AVX3, HWY_AVX3_ZEN4),
                         [](const auto& info) { return hwy::TargetName(info.param); });

TEST(ForestTest, SpansThatAreNotInDepthFirstOrderAreRefused) {
  const auto device = OpenCpuDevice(1);
  SeededMatrices seeded(*device);
  EXPECT_THROW(BothPasses(device->FusedOps(), seeded, seeded.Dense(9, kForestCols),
                          {{5, 2, 2}, {-1, 1, 3}}, 0),
               std::logic_error);
}

TEST(ForestTest, TheTwinEqualsItselfOnEachPathWrittenOut) {
  constexpr int64_t kOutput = 4 * kForestHead;
  const auto device = OpenCpuDevice(1);
  const Ops twins = ReferenceOps(DeviceKind::kCpu, 1);
  for (int seed = 0; seed < 12; ++seed) {
    const TwinSpans forest = RandomForest(seed, 8, 12);
    // For each row that is written out: the forest's, and whether this is its first copy.
    std::vector<std::pair<int32_t, bool>> sources;
    std::vector<int32_t> before;
    TwinSpans rows;
    for (size_t span = 0; span < forest.lengths.size(); ++span) {
      const int64_t first = std::ssize(before), written = std::ssize(sources);
      for (int32_t i = 0; i < forest.lengths[span]; ++i) {
        before.push_back(i == 0 ? forest.parents[span] : static_cast<int32_t>(first + i - 1));
      }
      for (auto row = static_cast<int32_t>(before.size() - 1); row >= 0; row = before[row]) {
        sources.insert(sources.begin() + written, {row, row >= first});
      }
      rows.lengths.push_back(static_cast<int32_t>(std::ssize(sources) - written));
    }
    SeededMatrices seeded(*device);
    const Matrix in = seeded.Dense(std::ssize(before), kForestCols, 2);
    const Matrix copies = seeded.Dense(std::ssize(sources), kForestCols, 0);
    // Only a token's first copy has a gradient at its output.
    for (int64_t i = 0; i < copies.rows; ++i) {
      const auto [row, is_first] = sources[i];
      std::copy_n(in.row<float>(row), is_first ? kForestCols : kOutput, copies.row<float>(i));
    }
    const Matrix shared = BothPasses(twins, seeded, in, forest, /*window=*/seed);
    const Matrix unshared = BothPasses(twins, seeded, copies, rows, /*window=*/seed);
    std::vector<float> want(in.rows * kForestCols);
    for (int64_t i = 0; i < copies.rows; ++i) {
      const auto [row, is_first] = sources[i];
      for (int64_t col = 0; col < (is_first ? kForestCols : kOutput); ++col) {
        want[row * kForestCols + col] += unshared.row<float>(i)[col];
      }
    }
    EXPECT_THAT(std::vector(shared.row<float>(0), shared.row<float>(shared.rows)),
                testing::Pointwise(testing::FloatNear(1e-5f), want))
        << seed;
  }
}

// Each op in turn is made to do nothing.
TEST(TwinCheckTest, NoticesAnErrorInEachOpAndBlamesNoOther) {
  const auto device = OpenCpuDevice(1);
  const Ops twins = ReferenceOps(DeviceKind::kCpu, 1);
  const TwinShapes shapes{.delta_net = {1, 1, 4, 4, 2}};
#define TRAIND_SPOIL(name, Args)                                                 \
  if (twins.name) {                                                              \
    Ops ops = device->FusedOps();                                                \
    ops.name = [](const Args&) {};                                               \
    EXPECT_THAT(CompareWithTwins(*device, ops, twins, shapes),                   \
                testing::ElementsAre(testing::Field(&TwinMismatch::op, #name))); \
  }
  TRAIND_FOR_EACH_OP(TRAIND_SPOIL)
#undef TRAIND_SPOIL
}

// `spoil` takes something from the op's arguments.
template <typename Args>
void ExpectNoticed(std::function<void(const Args&)> Ops::* op, const TwinForms& forms,
                   const std::function<void(Args&)>& spoil) {
  const auto device = OpenCpuDevice(1);
  Ops ops;
  ops.*op = [&, whole = device->FusedOps().*op](Args args) {
    spoil(args);
    whole(args);
  };
  EXPECT_THAT(CompareWithTwins(*device, ops, ReferenceOps(DeviceKind::kCpu, 1),
                               {.head_dim = 32, .forms = forms}),
              testing::SizeIs(1))
      << typeid(Args).name();
}

TEST(TwinCheckTest, NoticesAnOpThatIgnoresWhatAFamilyAsksOfIt) {
  const TwinForms& gemma = kOtherForms.front();
  const auto uncap = [](auto& args) { args.soft_cap = 0; };
  ExpectNoticed<NormArgs>(&Ops::RmsNorm, gemma, [](auto& args) { args.weight_offset = 0; });
  ExpectNoticed<LayerNormArgs>(&Ops::LayerNorm, {}, [](auto& args) { args.bias = {}; });
  ExpectNoticed<RopeArgs>(&Ops::Rope, gemma, [](auto& args) { args.head_dim = 0; });
  ExpectNoticed<AttentionArgs>(&Ops::Attention, gemma, uncap);
  ExpectNoticed<AttentionArgs>(&Ops::Attention, gemma, [](auto& args) { args.scale = 0; });
  ExpectNoticed<AttentionArgs>(&Ops::Attention, {}, [](auto& args) { args.host_parents = {}; });
  ExpectNoticed<GateArgs>(&Ops::Gate, gemma,
                          [](auto& args) { args.activation = Activation::kSilu; });
  ExpectNoticed<GateBackwardArgs>(&Ops::GateBackward, {},
                                  [](auto& args) { args.row_weights = {}; });
  ExpectNoticed<GateArgs>(&Ops::Gate, {.gates_attention = true},
                          [](auto& args) { args.activation = Activation::kSilu; });
  ExpectNoticed<RouteArgs>(&Ops::Route, kManyExperts, [](auto& args) { args.expert_scales = {}; });
  ExpectNoticed<RouteBackwardArgs>(&Ops::RouteBackward, kManyExperts,
                                   [](auto& args) { args.forward.expert_scales = {}; });
  ExpectNoticed<ScaleArgs>(&Ops::Scale, {}, [](auto& args) { args.factor = {}; });
  ExpectNoticed<NormArgs>(&Ops::RmsNorm, {.weightless_norm = true},
                          [](auto& args) { args.weight_offset = 0; });
  // A backward pass that computes its own log sums forgets the sinks.
  ExpectNoticed<AttentionBackwardArgs>(&Ops::AttentionBackward, {}, [](auto& args) {
    ReferenceOps(DeviceKind::kCpu, 1).Attention(args.forward);
  });
  ExpectNoticed<CopyArgs>(&Ops::Copy, {}, [](auto& args) { args.scale = 1; });
  ExpectNoticed<SoftmaxSliceArgs>(&Ops::SoftmaxSlice, gemma, uncap);
  ExpectNoticed<FinishLossArgs>(&Ops::FinishLoss, gemma, uncap);
  ExpectNoticed<FinishLossArgs>(&Ops::FinishLoss, {}, [](auto& args) { args.hits = {}; });
  ExpectNoticed<LogitGradientArgs>(&Ops::LogitGradient, gemma, uncap);
  ExpectNoticed<ChooseTokensArgs>(&Ops::ChooseTokens, gemma, uncap);
  ExpectNoticed<CachedAttentionArgs>(&Ops::CachedAttention, gemma,
                                     [&](auto& args) { uncap(args.call); });
}

TEST(TwinCheckTest, NoticesAChoiceThatIgnoresAnyPartOfItsDraw) {
  using Spoil = void (*)(Draw&);
  for (const Spoil spoil : std::initializer_list<Spoil>{
           [](Draw& draw) { draw.key ^= uint64_t{1} << 40; }, [](Draw& draw) { draw.top_k = 0; },
           [](Draw& draw) { draw.top_p = 1; },
           [](Draw& draw) { draw.temperature = std::min(draw.temperature, 1.f); }}) {
    std::vector<Draw> draws;
    ExpectNoticed<ChooseTokensArgs>(&Ops::ChooseTokens, {}, [&](auto& args) {
      draws.assign(args.host_draws.begin(), args.host_draws.end());
      std::ranges::for_each(draws, spoil);
      args.host_draws = draws;
    });
  }
}

TEST(TwinCheckTest, LeavesOutWhatOnlyTrainingRunsWhereNothingIsTrained) {
  const TwinShapes shapes{.forms = {.trains = false}};
  for (const char* op : {"AttentionBackward", "Dropout", "AdamW", "ProductNorms"}) {
    EXPECT_FALSE(IsUsed(op, shapes)) << op;
  }
  for (const char* op : {"RmsNorm", "Attention", "CachedAttention", "FinishLoss", "ChooseTokens"}) {
    EXPECT_TRUE(IsUsed(op, shapes)) << op;
  }
}

}  // namespace
}  // namespace traind::engine
