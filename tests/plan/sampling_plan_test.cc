// The sampler's share of a plan, and plans that train nothing.

#include "plan/sampling_plan.h"

#include "common/random.h"
#include "plan/footprint.h"
#include "plan/workspace_layout.h"
#include "tests/support/testing.h"

namespace traind {
namespace {

// Llama-3.1-8B's keys and values for one position, in bf16.
constexpr int64_t kBytesPerPosition = 32 * 2 * 8 * 128 * 2;

// That model on one GPU, with rows of 512 tokens.
PlanRequest WithSamples(int64_t samples, int64_t positions, int64_t gibibytes) {
  const LayerConfig layer{.heads = 32, .kv_heads = 8, .head_dim = 128, .intermediate_size = 14336};
  PlanRequest request{
      .model = {.vocab_size = 128256, .hidden_size = 4096, .layers = std::vector(32, layer)},
      .data = {512, 512, 512, 1},
      .device = DeviceKind::kCuda,
      .budgets = {gibibytes * kGiB},
      .sample_positions = positions,
      .samples = samples};
  request.lora.targets = Must(ResolveTargets(request.model, {"all-linear"}));
  return request;
}

int64_t BytesOfCache(const PlanRequest& request, const Plan& plan, const CacheShape& cache) {
  return SamplingBytes(request, DeclareStages(request, plan.base_dtype), plan, cache);
}

// What a rank gets, where all of the request's samples are of the longest length.
CacheShape CacheOf(const PlanRequest& request) {
  const Plan plan = Must(MakePlan(request));
  const int64_t longest = request.sample_positions;
  const CacheShape wanted =
      WantedCache(request.device, request.samples, std::ssize(request.budgets), longest, longest);
  return FitCache(request, DeclareStages(request, plan.base_dtype), plan, wanted,
                  plan.sampling_bytes)
      .value();
}

TEST(SamplingPlanTest, AShortSampleLiesInTrainingsWorkspaceAndCostsNothing) {
  const PlanRequest request = WithSamples(1, 128, 80);
  const Plan plan = Must(MakePlan(request));
  const StageList stages = DeclareStages(request, plan.base_dtype);
  EXPECT_EQ(plan.sampling_bytes, LayOutWorkspace(stages, request, plan).bytes);
  EXPECT_EQ(plan.ranks[0].total(), Must(MakePlan(WithSamples(1, 0, 80))).ranks[0].total());
  EXPECT_EQ(plan.cache.slots, 0);
}

TEST(SamplingPlanTest, APageCostsItsKeysAndValues) {
  const PlanRequest request = WithSamples(1, 128, 80);
  const Plan plan = Must(MakePlan(request));
  EXPECT_EQ(
      BytesOfCache(request, plan, {128, 1, 12, 16}) - BytesOfCache(request, plan, {128, 1, 2, 16}),
      10 * kPageTokens * kBytesPerPosition);
}

TEST(SamplingPlanTest, MoreSamplesTakeOnlyMemoryThatIsLeftOver) {
  const Plan one = Must(MakePlan(WithSamples(1, 1024, 24)));
  const Plan many = Must(MakePlan(WithSamples(1000, 1024, 24)));
  EXPECT_EQ(many.micro_batch_tokens, one.micro_batch_tokens);
  EXPECT_EQ(many.recomputed_blocks, one.recomputed_blocks);
  EXPECT_EQ(many.ranks[0].total() - one.ranks[0].total(), many.sampling_bytes - one.sampling_bytes);
  EXPECT_EQ(many.ranks[0].total(), 24 * kGiB / 20 * 19);
  EXPECT_THAT(CacheOf(WithSamples(1000, 1024, 24)).slots,
              testing::AllOf(testing::Gt(16), testing::Lt(64)));
}

TEST(SamplingPlanTest, WithRoomEachRankDecodesItsShareAtOnce) {
  PlanRequest request = WithSamples(100, 1024, 80);
  EXPECT_EQ(CacheOf(request).slots, 100);
  request.budgets.assign(3, 80 * kGiB);
  EXPECT_EQ(CacheOf(request).slots, 34);
  request.samples = 10000;
  EXPECT_EQ(CacheOf(request).slots, 256);
  request.device = DeviceKind::kCpu;
  EXPECT_EQ(CacheOf(request).slots, 64);
}

TEST(SamplingPlanTest, TheLongestSampleMustFitAndARefusalSaysSo) {
  EXPECT_GE(Must(MakePlan(WithSamples(1, 100000, 40))).sampling_bytes, 100000 * kBytesPerPosition);
  PlanRequest request = WithSamples(1, 100000, 24);
  request.offload = Offload::kNever;
  EXPECT_THAT(MakePlan(request), IsBadInput("for a prompt with its answer (100000 tokens)"));
  EXPECT_THAT(MakePlan(request), IsBadInput("a smaller train.sample_max_tokens"));
  request.forward_only = true;
  EXPECT_THAT(MakePlan(request), IsBadInput("a smaller --max-new-tokens"));
}

TEST(SamplingPlanTest, ACacheFitsItsRoomAndHoldsTheLongestSequence) {
  const PlanRequest request = WithSamples(1, 128, 80);
  const Plan plan = Must(MakePlan(request));
  const StageList stages = DeclareStages(request, plan.base_dtype);
  for (uint64_t seed = 0; seed < 100; ++seed) {
    SCOPED_TRACE(seed);
    auto draw = [&, draws = 0](int64_t most) mutable {
      return 1 + static_cast<int64_t>(Mix(seed, draws++) % most);
    };
    const int64_t longest = 1 + draw(5000), sequences = draw(300);
    const CacheShape wanted = WantedCache(request.device, sequences, 1, draw(longest), longest);
    const int64_t least = SamplingBytes(request, stages, plan, SmallestCache(longest));
    EXPECT_FALSE(FitCache(request, stages, plan, wanted, least - 1).has_value());
    const int64_t room = least - 1 + draw(int64_t{1} << draw(36));
    const CacheShape cache = FitCache(request, stages, plan, wanted, room).value();
    EXPECT_LE(SamplingBytes(request, stages, plan, cache), room);
    EXPECT_EQ(cache.longest, longest);
    EXPECT_GE(cache.pages, PagesFor(longest));
    EXPECT_THAT(cache.slots, testing::AllOf(testing::Ge(1), testing::Le(wanted.slots)));
    EXPECT_GE(cache.tokens, cache.slots);
  }
}

TEST(SamplingPlanTest, APlanThatTrainsNothingKeepsNoStateForIt) {
  PlanRequest request = WithSamples(1, 0, 80);
  const Plan training = Must(MakePlan(request));
  request.forward_only = true;
  const Plan forward = Must(MakePlan(request));
  // AdamW's two moments.
  EXPECT_EQ(training.ranks[0].adapters - forward.ranks[0].adapters, 8 * 41'943'040);
  EXPECT_EQ(CheckpointCopyBytes(request), 0);
  EXPECT_EQ(training.recomputed_blocks, 0);
  EXPECT_EQ(forward.recomputed_blocks, 31);
  EXPECT_LT(forward.ranks[0].activations, training.ranks[0].activations / 2);
  EXPECT_DOUBLE_EQ(forward.flops_per_step, training.flops_per_step / 2);
  EXPECT_TRUE(training.uses_graphs);
  EXPECT_FALSE(forward.uses_graphs);
}

TEST(SamplingPlanTest, RanksThatTrainNothingExchangeOnlyTheBaseAndOnlyOnce) {
  PlanRequest request = WithSamples(1, 0, 80);
  request.budgets.assign(2, 80 * kGiB);
  request.forward_only = true;
  EXPECT_EQ(Must(MakePlan(request)).bytes_moved_per_step, 0);
  request.sharding = Sharding::kFullShard;
  const Plan plan = Must(MakePlan(request));
  EXPECT_NEAR(plan.bytes_moved_per_step, plan.ranks[0].base, kMiB);
}

}  // namespace
}  // namespace traind
