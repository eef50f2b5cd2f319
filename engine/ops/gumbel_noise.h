#ifndef TRAIND_ENGINE_OPS_GUMBEL_NOISE_H_
#define TRAIND_ENGINE_OPS_GUMBEL_NOISE_H_

#include <cmath>
#include <cstdint>

#include "engine/ops/dropout_mask.h"

namespace traind::engine {

// The noise that ChooseTokens adds to each token's score, which every back end must reproduce.
class GumbelNoise {
 public:
  explicit TRAIND_HOST_DEVICE GumbelNoise(uint64_t key)
      : mask_(static_cast<uint32_t>(key >> 32)),
        offset_(Scramble(static_cast<uint32_t>(key) + Scramble(mask_))) {}

  // Bits() is made of these, for a form that hashes vectors of tokens.
  uint32_t mask() const { return mask_; }
  uint32_t offset() const { return offset_; }

  TRAIND_HOST_DEVICE uint32_t Bits(uint32_t token) const {
    return Scramble(mask_ ^ Scramble(offset_ + token));
  }

  // Uniform in (0, 1). The smallest give the most noise, and there a float keeps all 32 bits.
  TRAIND_HOST_DEVICE float Uniform(uint32_t token) const {
    return fminf((static_cast<float>(Bits(token)) + 0.5f) * 0x1p-32f, 1 - 0x1p-24f);
  }

  // It is less than -log(Uniform(token)), a bound that is cheaper to compute.
  TRAIND_HOST_DEVICE float operator()(uint32_t token) const {
    return -logf(-log1pf(-Uniform(token)));
  }

 private:
  uint32_t mask_, offset_;
};

// 1 / temperature, kept finite. It multiplies a logit's distance from the largest, so that the
// largest scores 0 however small the temperature is.
TRAIND_HOST_DEVICE inline float InverseTemperature(float temperature) {
  return 1 / fmaxf(temperature, 1e-30f);
}

}  // namespace traind::engine

#endif  // TRAIND_ENGINE_OPS_GUMBEL_NOISE_H_
