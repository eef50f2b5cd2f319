// What the ops of sampling mean. Each back end's tests hold its forms to the twins.

#include <algorithm>
#include <cmath>
#include <numeric>
#include <vector>

#include "engine/checks/exercise.h"
#include "engine/device/cpu_device.h"
#include "engine/ops/reference/reference_ops.h"
#include "tests/engine/chosen_tokens.h"
#include "tests/engine/whole_sequences.h"
#include "tests/support/testing.h"

namespace traind::engine {
namespace {

class SamplingOpsTest : public testing::Test {
 protected:
  const std::unique_ptr<Device> device_ = OpenCpuDevice(1);
  const Ops twins_ = ReferenceOps(DeviceKind::kCpu, 1);
  const TokenChooser choose_{*device_, device_->FusedOps()};
};

TEST_F(SamplingOpsTest, TheCachedTwinsEqualTrainingsOverWholeSequences) {
  for (int seed = 0; seed < 4; ++seed) {
    const TwinShapes shapes{.lengths = {1, 64, 200, 3},
                            .kv_heads = 1 + seed % 2,
                            .window = 23 * seed,
                            .forms = {.caps_scores = seed == 2},
                            .delta_net = {2, 2 + 2 * (seed % 2), 6, 5, 1 + seed}};
    EXPECT_EQ(DifferencesFromTraining(*device_, twins_, shapes, seed), std::nullopt) << seed;
  }
}

TEST_F(SamplingOpsTest, TheTwinChoosesAValidTokenWhateverTheLogits) {
  ExpectTokensOfOddLogits({*device_, twins_});
}

std::vector<double> Normalised(std::vector<double> weights) {
  const double total = std::reduce(weights.begin(), weights.end());
  for (double& weight : weights) weight /= total;
  return weights;
}

// By the rules of transformers' TemperatureLogitsWarper, TopKLogitsWarper and TopPLogitsWarper.
std::vector<double> WarpedSoftmax(const std::vector<float>& logits, const Draw& draw) {
  std::vector<size_t> ascending(logits.size());
  std::iota(ascending.begin(), ascending.end(), 0);
  std::ranges::sort(ascending, {}, [&](size_t token) { return logits[token]; });
  const float kth = logits[ascending[draw.top_k > 0 ? logits.size() - draw.top_k : 0]];
  std::vector<double> weights;
  for (const double logit : logits)
    weights.push_back(logit < kth ? 0 : exp(logit / draw.temperature));
  weights = Normalised(weights);
  double cumulative = 0;
  for (const size_t token : std::span(ascending).first(logits.size() - 1)) {
    cumulative += weights[token];
    if (cumulative <= 1 - draw.top_p) weights[token] = 0;
  }
  return Normalised(weights);
}

// Pearson's test, with a bound that is five standard deviations out.
void ExpectFrequencies(const std::vector<int32_t>& outcomes, const std::vector<double>& chances) {
  std::vector<double> counts(chances.size());
  for (const int32_t outcome : outcomes) ++counts.at(outcome);
  double chi_square = 0, possible = 0;
  for (size_t i = 0; i < chances.size(); ++i) {
    EXPECT_EQ(counts[i] > 0, chances[i] > 0) << "outcome " << i;
    if (chances[i] == 0) continue;
    const double expected = chances[i] * static_cast<double>(outcomes.size());
    chi_square += (counts[i] - expected) * (counts[i] - expected) / expected;
    ++possible;
  }
  EXPECT_LT(chi_square, possible + 5 * std::sqrt(2 * possible));
}

TEST_F(SamplingOpsTest, TokensComeFromTransformersKeptSetAsOftenAsItsSoftmaxSays) {
  uint64_t seed = 0;
  for (const float temperature : {0.7f, 1.f, 3.f}) {
    for (const int32_t top_k : {0, 1, 7, 36}) {
      for (const float top_p : {1.f, 0.9f, 0.5f, 0.01f}) {
        SCOPED_TRACE(++seed);
        const std::vector<float> logits = RandomLogits(seed, 37, 0.6f);
        const Draw draw{seed << 20, temperature, top_k, top_p};
        ExpectFrequencies(choose_(logits, DrawsLike(draw, 20000)), WarpedSoftmax(logits, draw));
      }
    }
  }
}

// Each token of the tail wins only with noise that one in 200,000 has.
TEST_F(SamplingOpsTest, ALongTailOfUnlikelyTokensGetsItsShare) {
  constexpr int kPart = 25000;
  std::vector<float> logits(4 * kPart + 1, -std::log(4.f * kPart));
  logits.back() = 0;
  std::vector<int32_t> parts = choose_(logits, DrawsLike({Mix(1, 2), 1, 0, 1}, 4000));
  for (int32_t& token : parts) token /= kPart;
  ExpectFrequencies(parts, {0.125, 0.125, 0.125, 0.125, 0.5});
}

// Rounding is a thousand times less than these changes.
TEST_F(SamplingOpsTest, TheChecksDrawsAreClearOfTies) {
  for (const float factor : {0.999f, 1.001f}) {
    const Ops changed{.ChooseTokens = [&](ChooseTokensArgs args) {
      std::vector<Draw> draws(args.host_draws.begin(), args.host_draws.end());
      for (Draw& draw : draws) {
        draw.temperature *= factor;
        if (draw.top_p < 1) draw.top_p *= factor;
      }
      args.host_draws = draws;
      twins_.ChooseTokens(args);
    }};
    for (const DType dtype : {DType::kF32, DType::kBf16}) {
      for (const bool caps : {false, true}) {
        EXPECT_THAT(CompareWithTwins(*device_, changed, twins_,
                                     {.activation_dtype = dtype, .forms = {.caps_logits = caps}}),
                    testing::IsEmpty());
      }
    }
  }
}

}  // namespace
}  // namespace traind::engine
