// The engine's calls, as a loop of one's own makes them.

#include "engine/core/engine.h"

#include <cmath>
#include <numeric>

#include "common/random.h"
#include "engine/base/loader.h"
#include "engine/device/cpu_device.h"
#include "engine/parallel/single_rank.h"
#include "tests/engine/tiny_job.h"

namespace traind::engine {
namespace {

class EngineTest : public testing::Test {
 protected:
  EngineTest() : request_(TinyJob().Task(TempFolder()).request) {
    SeededWeights weights;
    Must(LoadBase(request_.model, &weights, base_, *device_, alone_, [](int64_t, int64_t) {}));
    for (const Example& row : TinyJob().rows) {
      if (batch_.rows.size() < 3) batch_.Add(row);
    }
    small_.r = 2;
    small_.targets = Must(ResolveTargets(request_.model, {"v_proj", "down_proj"}));
  }

  std::vector<float> ValuesFor(const LoraConfig& lora) const {
    std::vector<float> values(LayOutAdapters(request_.model, lora).elements);
    for (size_t i = 0; i < values.size(); ++i) values[i] = 0.2f * SignedUniform(Mix(lora.r, i));
    return values;
  }
  AdapterId Create(const LoraConfig& lora) {
    return Must(engine_.Create(lora, ValuesFor(lora), OptimizerSpec()));
  }
  std::vector<float> GradientOf(AdapterId id) const {
    const Matrix grads = engine_.adapter(id).grads();
    return {grads.row<float>(0), grads.row<float>(0) + grads.cols};
  }
  std::vector<float> Saved(AdapterId id) const {
    std::vector<float> values(engine_.adapter(id).layout().elements);
    engine_.Save(id, values);
    return values;
  }
  std::vector<float> SignedWeights() const {
    std::vector<float> weights(batch_.scored.size());
    for (size_t i = 0; i < weights.size(); ++i) weights[i] = SignedUniform(Mix(5, i));
    return weights;
  }

  const PlanRequest request_;
  const Plan plan_ = Must(MakePlan(request_));
  const std::unique_ptr<Device> device_ = OpenCpuDevice(1);
  const Ops ops_ = device_->FusedOps();
  SingleRank alone_;
  Profiler profiler_{*device_, 0, false};
  RunControl control_;
  Base base_{request_, plan_, *device_, alone_, profiler_};
  Engine engine_{request_, plan_, {*device_, ops_, base_, alone_, profiler_, control_}};
  Batch batch_;
  LoraConfig small_;
};

TEST_F(EngineTest, TheGradientIsTheSlopeOfTheWeightedLoss) {
  const std::vector<float> weights = SignedWeights();
  const AdapterId id = Create(request_.lora);
  ASSERT_OK(engine_.ForwardBackward({id}, batch_, weights));
  const std::vector<float> gradient = GradientOf(id);
  const double norm =
      std::sqrt(std::inner_product(gradient.begin(), gradient.end(), gradient.begin(), 0.0));
  const auto loss_at = [&](double distance) {
    std::vector<float> values = ValuesFor(request_.lora);
    for (size_t i = 0; i < values.size(); ++i) values[i] += distance * gradient[i] / norm;
    EXPECT_OK(engine_.Load(id, values, std::ssize(values)));
    const Scores scores = Must(engine_.Forward({id}, batch_));
    return -std::inner_product(weights.begin(), weights.end(), scores.log_probs.begin(), 0.0);
  };
  EXPECT_NEAR((loss_at(2e-3) - loss_at(-2e-3)) / 4e-3 / norm, 1, 2e-3);
}

TEST_F(EngineTest, AnObjectiveSeesTheScoresAndItsWeightsAreUsed) {
  const AdapterId one = Create(request_.lora), other = Create(request_.lora);
  const Objective probabilities = [](const Scores& scores) {
    std::vector<float> weights;
    for (const float log_prob : scores.log_probs) weights.push_back(std::exp(log_prob));
    return weights;
  };
  const Scores scores = Must(engine_.Forward({one}, batch_));
  EXPECT_EQ(Must(engine_.ForwardBackward({one}, batch_, probabilities)).log_probs,
            scores.log_probs);
  ASSERT_OK(engine_.ForwardBackward({other}, batch_, probabilities(scores)));
  EXPECT_EQ(GradientOf(one), GradientOf(other));
  EXPECT_THAT(GradientOf(one), testing::Contains(testing::Ne(0)));
}

TEST_F(EngineTest, AdaptersOnOneBaseTrainAsEachDoesAlone) {
  const auto train = [&](const std::vector<AdapterId>& ids) {
    for (int64_t step = 1; step <= 3; ++step) {
      for (const AdapterId id : ids)
        EXPECT_OK(engine_.ForwardBackward({id}, batch_, SignedWeights()));
      Must(engine_.Sample({ids.back()}, {{{.prompt = {1, 2, 3}, .max_tokens = 2}}}));
      for (const AdapterId id : ids) Must(engine_.Step(id, {step, /*learning_rate=*/0.01}));
    }
  };
  const AdapterId large_alone = Create(request_.lora), small_alone = Create(small_);
  train({large_alone});
  train({small_alone});
  const AdapterId large = Create(request_.lora), small = Create(small_);
  train({large, small});
  EXPECT_EQ(Saved(large), Saved(large_alone));
  EXPECT_EQ(Saved(small), Saved(small_alone));
  EXPECT_NE(Saved(small), ValuesFor(small_));
}

TEST_F(EngineTest, AStepTakesAdamsSettings) {
  const AdapterId id = Create(small_);
  std::vector<double> mean(Saved(id).size()), variance = mean;
  for (int64_t step = 1; const AdamSettings adam : {AdamSettings{0.5, 0.6, 0.01}, {0.7, 0.9, 1}}) {
    ASSERT_OK(engine_.ForwardBackward({id}, batch_, SignedWeights()));
    const std::vector<float> gradient = GradientOf(id);
    std::vector<float> want = Saved(id);
    for (size_t i = 0; i < want.size(); ++i) {
      mean[i] = std::lerp(double{gradient[i]}, mean[i], adam.beta1);
      variance[i] = std::lerp(std::pow(gradient[i], 2), variance[i], adam.beta2);
      const double spread = std::sqrt(variance[i] / (1 - std::pow(adam.beta2, step)));
      want[i] -= 0.1 * mean[i] / (1 - std::pow(adam.beta1, step)) / (spread + adam.epsilon);
    }
    Must(engine_.Step(id, {.step = step++, .learning_rate = 0.1, .adam = adam}));
    EXPECT_THAT(Saved(id), testing::Pointwise(testing::FloatNear(1e-6), want));
  }
}

TEST_F(EngineTest, WhatThePlanHasNoRoomForIsRefused) {
  LoraConfig wider = request_.lora, on_head = request_.lora, dropped = request_.lora,
             dora = request_.lora;
  dora.use_dora = true;
  ++wider.r;
  on_head.targets.push_back({3, Module::kHead});
  dropped.dropout = 0.1;
  for (const LoraConfig& lora : {wider, on_head, dropped, dora}) {
    EXPECT_FALSE(engine_.Create(lora, ValuesFor(lora), OptimizerSpec()).ok());
  }
  EXPECT_FALSE(engine_.ForwardBackward({Create(small_)}, batch_, std::vector<float>(1)).ok());
  for (const Example& row :
       {RandomRow(1, 33, 5), Example{{1, 2101}, {1, 2101}}, Example{{-1, 2}, {1, 2}}}) {
    Batch batch;
    batch.Add(row);
    EXPECT_TRUE(absl::IsInvalidArgument(engine_.Forward({kNoAdapter}, batch).status()));
  }
}

TEST_F(EngineTest, AMisuseIsAnErrorAndLeavesTheEngineWorking) {
  const AdapterId id = Create(small_);
  const Scores before = Must(engine_.Forward({id}, batch_));
  EXPECT_FALSE(engine_.Create(small_, {}, OptimizerSpec()).ok());
  EXPECT_FALSE(engine_.Step(id, {.adam = {.epsilon = 0}}).ok());
  EXPECT_FALSE(engine_.Step(id, {.adam = {.beta2 = 1}}).ok());
  EXPECT_FALSE(engine_.Step(Must(engine_.Create(small_, ValuesFor(small_), {})), {}).ok());
  EXPECT_FALSE(engine_.Forward({id + 100}, batch_).ok());
  EXPECT_FALSE(engine_.Sample({id}, {{{.max_tokens = 1}}}).ok());
  const Objective reentering = [&](const Scores& scores) {
    EXPECT_FALSE(engine_.Forward({kNoAdapter}, batch_).ok());
    EXPECT_FALSE(engine_.Sample({id}, {{{.prompt = {1}, .max_tokens = 1}}}).ok());
    return scores.hits;
  };
  EXPECT_EQ(Must(engine_.ForwardBackward({id}, batch_, reentering)).log_probs, before.log_probs);
}

}  // namespace

}  // namespace traind::engine
