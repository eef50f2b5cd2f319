// Engine::Sample, beside the training pass and beside itself under other neighbours and caches.

#include <thread>

#include "absl/strings/str_join.h"
#include "common/random.h"
#include "plan/sampling_plan.h"
#include "tests/engine/loaded_engine.h"

namespace traind::engine {
namespace {

using End = Completion::End;
constexpr int64_t kLongestSample = 620;

PlanRequest SamplingRequest(const char* shape = nullptr, DType dtype = DType::kF32, int ranks = 1) {
  TinyJob job;
  if (shape != nullptr) job.SetModel(shape);
  job.ranks = ranks;
  job.rows.push_back(RandomRow(1, kLongestSample, 1));
  PlanRequest request = job.Task(TempFolder()).request;
  request.dtype = dtype;
  request.sample_positions = kLongestSample;
  request.samples = 64;
  return request;
}

// One rank's engine, with an adapter.
struct Sampled : LoadedEngine {
  Sampled(const PlanRequest& request, const Plan& plan, Collectives& ranks = Alone())
      : LoadedEngine(request, plan, ranks), adapter(Create(request.lora, 7)) {}
  explicit Sampled(const PlanRequest& request) : Sampled(request, Must(MakePlan(request))) {}

  std::vector<Completion> Sample(std::vector<SampleRequest> requests) {
    return Must(engine.Sample({adapter}, {std::move(requests)}));
  }
  static Batch BatchOf(const SampleRequest& request, const Completion& completion) {
    Example row{request.prompt, std::vector(request.prompt.size(), kUntrained)};
    for (auto* part : {&row.ids, &row.labels}) {
      part->insert(part->end(), completion.tokens.begin(), completion.tokens.end());
    }
    Batch batch;
    batch.Add(row);
    return batch;
  }
  Scores Score(const SampleRequest& request, const Completion& completion) {
    return Must(engine.Forward({adapter}, BatchOf(request, completion)));
  }
  void ForgetCache() { Must(engine.Forward({adapter}, {})); }

  AdapterId adapter;
};

SampleRequest Drawn(uint64_t prompt, int length, int64_t tokens, uint64_t seed = 0) {
  return {RandomRow(prompt, length, 0).ids, tokens, /*temperature=*/1, seed};
}

// Several samples of a prompt, prompts that begin alike, one that needs two passes, and answers
// that cross a page and a block of keys.
std::vector<SampleRequest> MixedRequests() {
  std::vector<SampleRequest> requests = {Drawn(1, 1, 24), Drawn(2, 530, 5), Drawn(3, 120, 12)};
  for (uint64_t seed = 0; seed < 3; ++seed) requests.push_back(Drawn(4, 61, 4 + 3 * seed, seed));
  for (const int length : {64, 65, 30, 100}) {
    requests.push_back(Drawn(3, 120, 6));
    requests.back().prompt.resize(length);
    requests.back().prompt.push_back(9);
  }
  requests[2].temperature = 0;
  requests[3].top_k = 5;
  requests[4].top_p = 0.5;
  return requests;
}

void ExpectSameBits(const std::vector<Completion>& got, const std::vector<Completion>& want) {
  ASSERT_EQ(got.size(), want.size());
  for (size_t i = 0; i < got.size(); ++i) {
    EXPECT_EQ(got[i].tokens, want[i].tokens) << i;
    EXPECT_EQ(got[i].log_probs, want[i].log_probs) << i;
    EXPECT_EQ(got[i].end, want[i].end) << i;
  }
}

TEST(SamplerDoraTest, SamplingFollowsTheAdapterAsItChanges) {
  PlanRequest request = SamplingRequest();
  request.lora.use_dora = true;
  request.lora.targets.push_back(HeadOf(request.model));
  Sampled model(request);
  const SampleRequest asked = Drawn(1, 9, 12);
  for (int64_t step = 1; step <= 2; ++step) {
    const Completion completion = model.Sample({asked}).at(0);
    // Loading its own values makes the next pass compute the gains again.
    std::vector<float> values(model.engine.adapter(model.adapter).layout().elements);
    model.engine.Save(model.adapter, values);
    ASSERT_OK(model.engine.Load(model.adapter, values, std::ssize(values)));
    EXPECT_THAT(completion.log_probs, testing::Pointwise(testing::FloatNear(1e-5),
                                                         model.Score(asked, completion).log_probs));
    ASSERT_OK(model.engine.ForwardBackward({model.adapter}, Sampled::BatchOf(asked, completion),
                                           std::vector<float>(12, 1)));
    Must(model.engine.Step(model.adapter, {step, /*learning_rate=*/0.05}));
  }
}

class SamplerShapeTest : public testing::TestWithParam<const char*> {};

TEST_P(SamplerShapeTest, LogProbabilitiesAreThoseOfTheTrainingPass) {
  const PlanRequest request = SamplingRequest(GetParam());
  Sampled model(request);
  std::vector<SampleRequest> requests = MixedRequests();
  // Under LongRoPE, training gives all of a long row the frequencies that only its end was drawn
  // with.
  if (request.model.ropes.front().short_length > 0) requests[0].max_tokens = 19;
  const std::vector<Completion> completions = model.Sample(requests);
  for (size_t i = 0; i < requests.size(); ++i) {
    ASSERT_EQ(std::ssize(completions[i].tokens), requests[i].max_tokens);
    const Scores scores = model.Score(requests[i], completions[i]);
    EXPECT_THAT(completions[i].log_probs,
                testing::Pointwise(testing::FloatNear(1e-4), scores.log_probs));
    EXPECT_TRUE(requests[i].temperature > 0 || std::ranges::count(scores.hits, 0) == 0);
  }
}

TEST_P(SamplerShapeTest, NeighboursAndRoomChangeNoBit) {
  const PlanRequest request = SamplingRequest(GetParam(), DType::kBf16);
  Sampled model(request);
  const std::vector<SampleRequest> requests = MixedRequests();
  std::vector<Completion> alone;
  for (const SampleRequest& one : requests) {
    alone.push_back(model.Sample({one}).front());
    model.ForgetCache();
  }
  ExpectSameBits(model.Sample(requests), alone);

  Plan tight = model.engine.plan();
  tight.sampling_bytes = SamplingBytes(request, model.engine.stages(), tight, {535, 3, 11, 32});
  ExpectSameBits(Sampled(request, tight).Sample(requests), alone);
}

INSTANTIATE_TEST_SUITE_P(Own, SamplerShapeTest, testing::Values(nullptr));
INSTANTIATE_TEST_SUITE_P(Families, SamplerShapeTest, testing::ValuesIn(kLayerShapes));

TEST(SamplerTest, WithoutAWindowLogProbabilitiesAreTrainingsToTheBit) {
  for (const DType dtype : {DType::kF32, DType::kBf16}) {
    PlanRequest request = SamplingRequest(nullptr, dtype);
    request.model.layers[1].window = 0;
    Sampled model(request);
    const std::vector<SampleRequest> requests = MixedRequests();
    const std::vector<Completion> completions = model.Sample(requests);
    for (size_t i = 0; i < requests.size(); ++i) {
      EXPECT_EQ(completions[i].log_probs, model.Score(requests[i], completions[i]).log_probs) << i;
    }
  }
}

TEST(SamplerTest, PastLongRopesShortLengthEveryKeyIsComputedAgain) {
  Sampled model(SamplingRequest(kLayerShapes[4]));
  ASSERT_EQ(model.engine.request().model.ropes.front().short_length, 20);
  const SampleRequest request = Drawn(1, 15, 12);
  const Completion completion = model.Sample({request}).front();
  // From the seventh on, they were drawn after more than 20 tokens.
  EXPECT_THAT(std::span(completion.log_probs).subspan(6),
              testing::Pointwise(testing::FloatNear(1e-4), [&] {
                const std::vector<float> all = model.Score(request, completion).log_probs;
                return std::vector(all.begin() + 6, all.end());
              }()));
}

TEST(SamplerTest, SamplesOfAPromptAndTurnsOfAConversationShareTheCache) {
  for (const char* shape : {static_cast<const char*>(nullptr), kDeltaNetShape}) {
    Sampled model(SamplingRequest(shape));
    const auto samples =
        model.Sample({Drawn(1, 90, 40, 0), Drawn(1, 90, 40, 1), Drawn(1, 90, 9, 2)});
    EXPECT_EQ(samples[0].reused_tokens, 0);
    EXPECT_EQ(samples[1].reused_tokens, 89);
    EXPECT_EQ(samples[2].reused_tokens, 89);
    EXPECT_NE(samples[0].tokens, samples[1].tokens);

    SampleRequest next = Drawn(1, 90, 5);
    next.prompt.insert(next.prompt.end(), samples[2].tokens.begin(), samples[2].tokens.end());
    next.prompt.push_back(3);
    const std::vector<Completion> continued = model.Sample({next});
    EXPECT_EQ(continued[0].reused_tokens, 98);
    model.ForgetCache();
    ExpectSameBits(continued, model.Sample({next}));
  }
}

TEST(SamplerTest, NoCacheOutlivesTheValuesThatMadeIt) {
  Sampled model(SamplingRequest());
  const SampleRequest request = Drawn(1, 40, 4);
  const auto expect_fresh = [&](AdapterId id) {
    EXPECT_EQ(Must(model.engine.Sample({id}, {{request}})).front().reused_tokens, 0);
  };
  const Batch batch = Sampled::BatchOf(request, model.Sample({request}).front());
  expect_fresh(kNoAdapter);
  ASSERT_OK(model.engine.ForwardBackward({model.adapter}, batch, std::vector<float>(4, 1)));
  expect_fresh(model.adapter);
  Must(model.engine.Step(model.adapter, {1, /*learning_rate=*/0.1}));
  expect_fresh(model.adapter);
  const std::vector<float> zeros(model.engine.adapter(model.adapter).layout().elements);
  ASSERT_OK(model.engine.Load(model.adapter, zeros, std::ssize(zeros)));
  expect_fresh(model.adapter);
  EXPECT_EQ(model.Sample({request}).front().reused_tokens, 39);
}

absl::StatusOr<std::string> Spell(std::span<const int32_t> tokens) {
  return absl::StrJoin(
      tokens, "", [](std::string* text, int32_t token) { absl::StrAppend(text, "<", token, ">"); });
}

TEST(SamplerTest, ASequenceEndsAtAStopTokenOrAStopString) {
  Sampled model(SamplingRequest());
  const SampleRequest free = Drawn(1, 5, 60);
  const std::vector<int32_t> tokens = model.Sample({free}).front().tokens;
  Sampling sampling{{free, free, free}, Spell};
  sampling.requests[1].stop_tokens = {tokens[3]};
  // It begins in one token, and ends within the next.
  sampling.requests[2].stop_strings = {"never", absl::StrCat(tokens[49], "><", tokens[50])};
  std::vector<size_t> heard(3);
  sampling.on_token = [&](int64_t request, const Completion& completion) {
    EXPECT_EQ(completion.tokens.size(), ++heard[request]);
    EXPECT_FALSE(model.engine.Forward({kNoAdapter}, {}).ok());
    return absl::OkStatus();
  };
  const std::vector<Completion> got = Must(model.engine.Sample({model.adapter}, sampling));
  EXPECT_THAT(heard, testing::ElementsAre(60, 4, 51));
  EXPECT_EQ(got[0].end, End::kLength);
  EXPECT_EQ(got[1].end, End::kStopToken);
  EXPECT_EQ(got[1].answer().size(), 3);
  EXPECT_EQ(got[2].end, End::kStopString);
}

TEST(SamplerTest, ShardedRanksGiveWhatOneDoes) {
  Sampling sampling{MixedRequests(), Spell};
  sampling.requests[0].stop_strings = {"7>"};
  Sampled one(SamplingRequest());
  const std::vector<Completion> want = Must(one.engine.Sample({one.adapter}, sampling));
  ASSERT_EQ(want[0].end, End::kStopString);
  const PlanRequest request = SamplingRequest(nullptr, DType::kF32, 3);
  Meeting meeting(3);
  std::vector<std::jthread> threads;
  for (int rank = 0; rank < 3; ++rank) {
    threads.emplace_back([&, rank] {
      ThreadRanks ranks(meeting, rank, nullptr);
      Sampled model(request, Must(MakePlan(request)), ranks);
      Sampling own = sampling;
      if (rank > 0) own.decode = nullptr;
      ExpectSameBits(Must(model.engine.Sample({model.adapter}, own)), want);
    });
  }
}

TEST(SamplerTest, ABadRequestOrAListenersErrorLeavesTheEngineWorking) {
  Sampled model(SamplingRequest());
  const SampleRequest good = Drawn(1, 5, 3);
  const std::vector<Completion> want = model.Sample({good});
  std::vector<SampleRequest> bad(7, good);
  bad[0].prompt = {2101};
  bad[1].max_tokens = 0;
  bad[2].temperature = NAN;
  bad[3].top_k = -1;
  bad[4].top_p = 0;
  bad[5].stop_strings = {""};
  bad[6].stop_strings = {"without a tokenizer"};
  for (const SampleRequest& request : bad) {
    EXPECT_TRUE(
        absl::IsInvalidArgument(model.engine.Sample({kNoAdapter}, {{good, request}}).status()));
  }
  EXPECT_TRUE(absl::IsResourceExhausted(
      model.engine.Sample({kNoAdapter}, {{Drawn(1, 5, 1 << 23)}}).status()));
  const auto cancel = [](int64_t, const Completion&) { return absl::CancelledError(); };
  EXPECT_TRUE(absl::IsCancelled(
      model.engine.Sample({model.adapter}, {.requests = {good, good}, .on_token = cancel})
          .status()));
  ExpectSameBits(model.Sample({good}), want);
}

}  // namespace
}  // namespace traind::engine
