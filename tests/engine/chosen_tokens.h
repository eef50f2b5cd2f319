#ifndef TRAIND_TESTS_ENGINE_CHOSEN_TOKENS_H_
#define TRAIND_TESTS_ENGINE_CHOSEN_TOKENS_H_

#include <gmock/gmock.h>

#include <cmath>
#include <set>
#include <vector>

#include "common/random.h"
#include "engine/checks/seeded_matrices.h"
#include "engine/ops/reference/reference_ops.h"
#include "engine/ops/sampling.h"

namespace traind::engine {

// Like a model's, they have a bell's shape, and few are near the largest.
inline std::vector<float> RandomLogits(uint64_t seed, int64_t vocabulary, float spread) {
  std::vector<float> logits(vocabulary);
  for (uint64_t key = Mix(seed, 0); float& logit : logits) {
    for (int i = 0; i < 3; ++i) logit += spread * SignedUniform(key = Mix(key, 0));
  }
  return logits;
}

// They differ in their keys, which count up from the given one.
inline std::vector<Draw> DrawsLike(Draw draw, int64_t count) {
  std::vector<Draw> draws(count, draw);
  for (Draw& each : draws) each.key = draw.key++;
  return draws;
}

// Calls ChooseTokens with one row of logits for all draws.
struct TokenChooser {
  std::vector<int32_t> operator()(const std::vector<float>& logits, const std::vector<Draw>& draws,
                                  float soft_cap = 0) const {
    SeededMatrices memory(device);
    const int64_t count = std::ssize(draws), vocabulary = std::ssize(logits);
    std::vector<char> bytes(vocabulary * SizeOf(dtype));
    ConvertElements(logits.data(), DType::kF32, bytes.data(), dtype, vocabulary);
    const Matrix tokens = memory.IndexTable(1, count);
    const void* placed = memory.Hold(draws.data(), std::ssize(std::as_bytes(std::span(draws))));
    ops.ChooseTokens({{memory.Hold(bytes.data(), std::ssize(bytes)), dtype, count, vocabulary, 0},
                      soft_cap,
                      draws,
                      static_cast<const Draw*>(placed),
                      tokens});
    std::vector<int32_t> chosen(count);
    device.Download(tokens.data, chosen.data(), tokens.bytes());
    return chosen;
  }

  Device& device;
  Ops ops;
  DType dtype = DType::kF32;
};

inline void ExpectTheTwinsTokens(const TokenChooser& choose, int64_t vocabulary) {
  std::vector<Draw> draws = {{0, 0, 0, 1}};
  for (const int32_t top_k : {0, 1, 50, 3000}) {
    for (const float top_p : {1.f, 0.9f, 0.05f}) {
      draws.push_back({Mix(vocabulary, draws.size()), top_p == 1 ? 0.8f : 2.f, top_k, top_p});
    }
  }
  const TokenChooser twin{choose.device, ReferenceOps(choose.device.kind(), 1), choose.dtype};
  std::vector<float> logits = RandomLogits(vocabulary, vocabulary, 3);
  EXPECT_EQ(choose(logits, draws), twin(logits, draws)) << vocabulary;
  for (float& logit : logits) logit -= 10;
  EXPECT_EQ(choose(logits, draws, 15), twin(logits, draws, 15)) << vocabulary << ", capped";
}

// A token outside the vocabulary would be read as an address.
inline void ExpectTokensOfOddLogits(const TokenChooser& choose) {
  using Set = std::set<int32_t>;
  const auto seen = [&](const std::vector<float>& logits, float temperature, int32_t top_k = 0,
                        float top_p = 1) {
    const auto tokens = choose(logits, DrawsLike({0, temperature, top_k, top_p}, 24));
    return Set(tokens.begin(), tokens.end());
  };
  EXPECT_EQ(seen({1, 2, NAN, 2}, 0), Set({1}));
  EXPECT_EQ(seen({NAN, NAN, NAN}, 1, 2, 0.5f), Set({0}));
  EXPECT_EQ(seen({-INFINITY, NAN, -INFINITY}, 1), Set({0}));
  EXPECT_EQ(seen({1, INFINITY, INFINITY}, 1), Set({1}));
  EXPECT_EQ(seen({NAN, -1, -INFINITY, -2}, 1e30f, 3), Set({1, 3}));
  EXPECT_EQ(seen({-3e38f, 1e38f, 3e38f}, 1e-37f), Set({2}));
  EXPECT_EQ(seen({1, 1.5f, 1}, 9, 0, 0), Set({1}));
  // Equal logits are kept or cut together, and -0 equals 0.
  EXPECT_EQ(seen({0, -1, 1, -0.f}, 100, 2), Set({0, 2, 3}));
  EXPECT_EQ(seen({0, -1, 1, -0.f}, 100, 0, 0.3f), Set({0, 2, 3}));
}

}  // namespace traind::engine

#endif  // TRAIND_TESTS_ENGINE_CHOSEN_TOKENS_H_
