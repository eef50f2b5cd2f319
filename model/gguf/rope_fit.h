#ifndef TRAIND_MODEL_GGUF_ROPE_FIT_H_
#define TRAIND_MODEL_GGUF_ROPE_FIT_H_

#include <optional>
#include <vector>

#include "model/config.h"

namespace traind {

// RoPE's frequencies as llama.cpp's keys give them: powers of `base`, which `factor` slows.
struct RopeKeys {
  double base = 0;
  double factor = 1;
  // It slows only the slower pairs, as YaRN does with its usual betas.
  bool is_yarn = false;
};

// The keys that give exactly these frequencies, if any do.
std::optional<RopeKeys> FitRopeKeys(const RopeConfig& rope);

// Any frequencies, as powers of `base` that are each divided by a number of their own.
struct RopeDivisors {
  double base = 0;
  std::vector<float> divisors;
};
RopeDivisors FitRopeDivisors(const RopeConfig& rope);

}  // namespace traind

#endif  // TRAIND_MODEL_GGUF_ROPE_FIT_H_
