#ifndef TRAIND_ENGINE_CUDA_KERNELS_TEAM_H_
#define TRAIND_ENGINE_CUDA_KERNELS_TEAM_H_

#include <algorithm>
#include <bit>
#include <cstdint>

#include "engine/cuda/kernels/thread.h"

namespace traind::engine::kernels {

// Consecutive threads that share one row: a power of two of them, up to a block. Every thread of
// the block must join each reduction, even where its team has no row.
class Team {
 public:
  TRAIND_DEVICE Team(const Thread& thread, int size) : thread_(thread), size_(size) {}

  TRAIND_DEVICE int64_t id() const {
    return thread_.block * (kBlockThreads / size_) + thread_.index / size_;
  }
  TRAIND_DEVICE int member() const { return thread_.index & (size_ - 1); }

  // Every member gets the same bits, summed in an order that depends on the team's size alone.
  TRAIND_DEVICE float Sum(float value) const { return Reduce</*kMax=*/false>(value); }
  TRAIND_DEVICE float Max(float value) const { return Reduce</*kMax=*/true>(value); }

  // Sums each in place, with their shuffles overlapping. The team must lie within a warp, and only
  // that warp has to join.
  template <int kCount>
  TRAIND_DEVICE void SumEach(float (&values)[kCount]) const {
    for (int lanes = 1; lanes < size_; lanes *= 2) {
      TRAIND_UNROLL
      for (int i = 0; i < kCount; ++i) values[i] += ShuffleXor(values[i], lanes);
    }
  }

 private:
  template <bool kMax>
  static TRAIND_DEVICE float Combine(float a, float b) {
    return kMax ? fmaxf(a, b) : a + b;
  }

  template <bool kMax>
  TRAIND_DEVICE float Reduce(float value) const {
    for (int lanes = 1; lanes < size_ && lanes < kWarpThreads; lanes *= 2) {
      value = Combine<kMax>(value, ShuffleXor(value, lanes));
    }
    if (size_ <= kWarpThreads) return value;

    if (thread_.index % kWarpThreads == 0) thread_.shared[thread_.index / kWarpThreads] = value;
    SyncBlock();
    const float* warps = thread_.shared + (thread_.index - member()) / kWarpThreads;
    value = warps[0];
    for (int i = 1; i < size_ / kWarpThreads; ++i) value = Combine<kMax>(value, warps[i]);
    SyncBlock();
    return value;
  }

  Thread thread_;
  int size_;
};

// About two packs for each member: few enough that a second pass finds them in the cache.
inline int TeamSizeFor(int64_t packs) {
  return static_cast<int>(std::bit_ceil<uint64_t>(std::min<int64_t>(packs / 2, kBlockThreads)));
}

}  // namespace traind::engine::kernels

#endif  // TRAIND_ENGINE_CUDA_KERNELS_TEAM_H_
