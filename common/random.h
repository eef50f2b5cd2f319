#ifndef TRAIND_COMMON_RANDOM_H_
#define TRAIND_COMMON_RANDOM_H_

#include <cstdint>

namespace traind {

// Randomness is a pure function of a key, so that ranks, threads and restarts change nothing.
// Jobs' results depend on these values: they must never change.

// Derives a new key from `key` and `value`, with SplitMix64's mixing constants.
constexpr uint64_t Mix(uint64_t key, uint64_t value) {
  uint64_t bits = key + (value + 1) * 0x9e3779b97f4a7c15ULL;
  bits = (bits ^ (bits >> 30)) * 0xbf58476d1ce4e5b9ULL;
  bits = (bits ^ (bits >> 27)) * 0x94d049bb133111ebULL;
  return bits ^ (bits >> 31);
}

// Uniform in [-1, 1).
constexpr float SignedUniform(uint64_t key) { return static_cast<float>(key >> 40) * 0x1p-23f - 1; }

// What a job's seed is first mixed with, for each use.
enum RandomStream : uint64_t { kShuffleStream, kAdapterStream, kDropoutStream, kSamplingStream };

}  // namespace traind

#endif  // TRAIND_COMMON_RANDOM_H_
