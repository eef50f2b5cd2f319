// Adapters that share a pass get what each would get alone.

#include <cmath>
#include <numeric>
#include <thread>

#include "engine/core/batching.h"
#include "model/adapters/target_names.h"
#include "tests/engine/loaded_engine.h"

namespace traind::engine {
namespace {

constexpr int kTenants = 4;

// Of the tenants: everything but trained tokens, with dropout; only the top layer; DoRA on all that
// can have it; and trained tokens alone beside one module.
std::vector<LoraConfig> TenantConfigs(const PlanRequest& request) {
  std::vector<LoraConfig> all(kTenants, {.r = 3, .alpha = 5, .targets = request.lora.targets});
  all[0].dropout = 0.1;
  all[1].r = 2;
  std::erase_if(all[1].targets, [](ModuleId id) { return id.layer != 2; });
  all[2].use_dora = true;
  std::erase_if(all[2].targets,
                [&](ModuleId id) { return IsBareParameter(request.model, id.module); });
  all[3].targets.resize(1);
  all[3].tokens = request.lora.tokens;
  return all;
}

struct Work {
  std::vector<Example> rows;
  std::vector<int32_t> tenants;
};

// The tenants' rows are mixed, and each begins as the others do.
Work MixedWork() {
  Work work;
  for (int i = 0; i < 9; ++i) {
    Example& row = work.rows.emplace_back(RandomRow(i, 14 + 2 * i, 2 + i));
    std::iota(row.ids.begin(), row.ids.begin() + 8, 3);
    work.tenants.push_back(i % kTenants);
  }
  return work;
}

PlanRequest SharedRequest(const char* shape, int ranks = 1) {
  TinyJob job;
  job.SetModel(shape);
  job.ranks = ranks;
  job.fresh_adapters = true;
  job.rows = MixedWork().rows;
  job.train.batches.global_batch_size = std::ssize(job.rows);
  PlanRequest request = job.Task(TempFolder()).request;
  request.lora.targets = ListModules(request.model);
  request.lora.tokens = {4, 5, 9};
  request.lora.dropout = 0.1;
  request.lora.use_dora = request.share_prefixes = true;
  request.sample_positions = 600;
  request.samples = 8;
  return request;
}

// What one tenant has after a step.
struct TenantResult {
  // By row, for those of this rank.
  std::map<int64_t, std::vector<float>> log_probs;
  Measures measures;
};

struct Tenants : LoadedEngine {
  Tenants(const PlanRequest& request, const Plan& plan, Collectives& ranks = Alone())
      : LoadedEngine(request, plan, ranks) {
    for (const LoraConfig& lora : TenantConfigs(request)) ids.push_back(Create(lora, ids.size()));
  }

  // Takes a step on the rows of the tenants `present`, in passes that they share. Without dropout's
  // keys the rows share their prefixes.
  std::map<int32_t, TenantResult> Step(const std::vector<int32_t>& present, bool with_keys = true) {
    const Work work = MixedWork();
    Work own;
    std::vector<uint64_t> numbers;
    std::vector<AdapterId> called;
    for (const int32_t tenant : present) called.push_back(ids[tenant]);
    for (size_t row = 0; row < work.rows.size(); ++row) {
      const auto place = std::ranges::find(present, work.tenants[row]);
      if (place == present.end()) continue;
      own.rows.push_back(work.rows[row]);
      own.tenants.push_back(static_cast<int32_t>(place - present.begin()));
      numbers.push_back(row);
    }
    std::map<int32_t, TenantResult> results;
    const auto keys = std::span(numbers).first(with_keys ? numbers.size() : 0);
    divided = DivideRows(engine, own.rows, keys, /*group=*/1, own.tenants);
    for (const Batch& batch : divided.batches) {
      const Objective objective = [](const Scores& scores) {
        std::vector<float> weights;
        for (const float log_prob : scores.log_probs) weights.push_back(0.1f * log_prob);
        return weights;
      };
      const Scores scores = Must(engine.ForwardBackward(called, batch, objective));
      for (int64_t first = 0; const Batch::Row& row : batch.rows) {
        results[present[own.tenants[row.index]]].log_probs[numbers[row.index]] = {
            scores.log_probs.begin() + first, scores.log_probs.begin() + row.scored_end};
        first = row.scored_end;
      }
    }
    for (const int32_t tenant : present) {
      results[tenant].measures = Must(engine.Step(ids[tenant], {}));
    }
    return results;
  }

  std::vector<AdapterId> ids;
  RankBatches divided;
};

void ExpectSameResult(const TenantResult& got, const TenantResult& want) {
  for (const auto& [row, log_probs] : got.log_probs) {
    EXPECT_THAT(log_probs, testing::Pointwise(testing::FloatNear(2e-5), want.log_probs.at(row)));
  }
  EXPECT_NEAR(got.measures.loss_sum / want.measures.loss_sum, 1, 1e-5);
  const std::vector<float>& squares = want.measures.grad_squares;
  const float total = std::accumulate(squares.begin(), squares.end(), 0.f);
  ASSERT_GT(total, 0);
  ASSERT_EQ(got.measures.grad_squares.size(), squares.size());
  for (size_t i = 0; i < squares.size(); ++i) {
    EXPECT_NEAR(got.measures.grad_squares[i], squares[i], 1e-3 * squares[i] + 1e-9 * total) << i;
  }
}

class SeveralAdaptersTest : public testing::TestWithParam<const char*> {
 protected:
  const PlanRequest request_ = SharedRequest(GetParam());
  Plan plan_ = Must(MakePlan(request_));
};

TEST_P(SeveralAdaptersTest, EachTrainsAsItDoesAlone) {
  Tenants alone(request_, plan_);
  for (const int recomputed : {0, 2}) {
    plan_.recomputed_blocks = recomputed;
    Tenants together(request_, plan_);
    const auto results = together.Step({2, 0, 3, 1});
    ASSERT_EQ(together.divided.batches.size(), 1);
    EXPECT_EQ(together.divided.batches[0].adapters.size(), kTenants);
    for (const auto& [tenant, result] : results) {
      SCOPED_TRACE(tenant);
      ExpectSameResult(result, alone.Step({tenant}).at(tenant));
    }
  }
}

TEST_P(SeveralAdaptersTest, OneThatIsNotFiniteHarmsNoOther) {
  Tenants alone(request_, plan_), together(request_, plan_);
  const AdapterId broken = together.ids[0];
  const std::vector<float> values(together.engine.adapter(broken).layout().elements, NAN);
  ASSERT_OK(together.engine.Load(broken, values, std::ssize(values)));
  const auto results = together.Step({1, 0, 2});
  EXPECT_TRUE(std::isnan(results.at(0).measures.loss_sum));
  for (const int32_t tenant : {1, 2}) {
    ExpectSameResult(results.at(tenant), alone.Step({tenant}).at(tenant));
  }
}

// The long prompt leaves DoRA a pass in which it has no target, before its gains are known.
TEST_P(SeveralAdaptersTest, EachSamplesAsItDoesAlone) {
  Tenants alone(request_, plan_), together(request_, plan_);
  std::vector<AdapterId> ids = together.ids;
  ids.push_back(kNoAdapter);
  Sampling sampling;
  for (const int32_t tenant : {4, 0, 1, 3, 0, 2}) {
    sampling.requests.push_back({.prompt = RandomRow(1, tenant == 2 ? 580 : 70, 0).ids,
                                 .max_tokens = 3 + tenant,
                                 .temperature = 1,
                                 .seed = sampling.requests.size(),
                                 .adapter = tenant});
  }
  const std::vector<Completion> completions = Must(together.engine.Sample(ids, sampling));
  for (size_t i = 0; SampleRequest request : sampling.requests) {
    const AdapterId id = ids[std::exchange(request.adapter, 0)];
    const Completion want = Must(alone.engine.Sample({id}, {{request}})).front();
    EXPECT_EQ(completions[i].tokens, want.tokens) << i;
    EXPECT_EQ(completions[i].log_probs, want.log_probs) << i;
    // Only the second request of one adapter finds its prompt in the cache.
    EXPECT_EQ(completions[i].reused_tokens > 0, i == 4) << i;
    ++i;
  }
}

INSTANTIATE_TEST_SUITE_P(Blocks, SeveralAdaptersTest, testing::ValuesIn(kLayerShapes));

TEST(SharedPassTest, RowsShareAPrefixOnlyWithThoseOfTheirOwnAdapter) {
  const PlanRequest request = SharedRequest(kDeltaNetShape);
  Tenants alone(request, Must(MakePlan(request))), together(request, Must(MakePlan(request)));
  int64_t computed = 0;
  for (const auto& [tenant, result] : together.Step({1, 2, 3}, /*with_keys=*/false)) {
    ExpectSameResult(result, alone.Step({tenant}).at(tenant));
    computed += alone.divided.computed_tokens;
  }
  // Each has two rows, which have seven tokens and what follows them in common.
  EXPECT_EQ(together.divided.computed_tokens, computed - 3 * 7);
}

TEST(SharedPassTest, ShardedRanksGatherTheBaseOnceForAll) {
  const PlanRequest one = SharedRequest(kLayerShapes[0]), three = SharedRequest(kLayerShapes[0], 3);
  const auto want = Tenants(one, Must(MakePlan(one))).Step({0, 1, 2, 3});
  Meeting meeting(3);
  std::vector<std::jthread> threads;
  for (int rank = 0; rank < 3; ++rank) {
    threads.emplace_back([&, rank] {
      int64_t received = 0;
      ThreadRanks ranks(meeting, rank, [&](std::string_view call, int, char*, int64_t bytes) {
        if (call == "gather") received += bytes;
      });
      Tenants tenants(three, Must(MakePlan(three)), ranks);
      tenants.Step({0});
      const int64_t for_one = std::exchange(received, 0);
      for (const auto& [tenant, result] : tenants.Step({0, 1, 2, 3})) {
        ExpectSameResult(result, want.at(tenant));
      }
      EXPECT_GT(for_one, 0);
      EXPECT_EQ(received, for_one);
    });
  }
}

TEST(SharedPassTest, AnAdapterThatTheCallLacksIsRefused) {
  const PlanRequest request = SharedRequest(kLayerShapes[0]);
  Tenants tenants(request, Must(MakePlan(request)));
  Batch batch;
  batch.UseAdapter(1);
  batch.Add(MixedWork().rows[0]);
  const AdapterId id = tenants.ids[0];
  EXPECT_OK(tenants.engine.Forward({id, kNoAdapter}, batch));
  EXPECT_FALSE(tenants.engine.Forward({id}, batch).ok());
  EXPECT_FALSE(tenants.engine.Forward({}, {}).ok());
  const std::vector<float> weights(batch.scored.size(), 1);
  EXPECT_FALSE(tenants.engine.ForwardBackward({id, kNoAdapter}, batch, weights).ok());
  EXPECT_FALSE(
      tenants.engine.Sample({id}, {{{.prompt = {1}, .max_tokens = 1, .adapter = 1}}}).ok());
}

}  // namespace
}  // namespace traind::engine
