#ifndef TRAIND_ENGINE_CUDA_KERNELS_THREAD_H_
#define TRAIND_ENGINE_CUDA_KERNELS_THREAD_H_

#include <cmath>
#include <cstdint>
#include <cstring>

// A kernel is a struct of arguments that is called once for each Thread. A host compiler builds it
// too, so that tests can run it without a GPU. A Queue is whatever has
//   template <typename Kernel> void Launch(int64_t blocks, const Kernel& kernel) const;
#ifdef __CUDACC__
#define TRAIND_DEVICE __device__ __forceinline__
#define TRAIND_UNROLL _Pragma("unroll")
#define TRAIND_UNROLL_BY_4 _Pragma("unroll 4")
#define TRAIND_DO_NOT_UNROLL _Pragma("unroll 1")
#else
#define TRAIND_DEVICE inline
#define TRAIND_UNROLL
#define TRAIND_UNROLL_BY_4
#define TRAIND_DO_NOT_UNROLL
#endif

namespace traind::engine::kernels {

inline constexpr int kWarpThreads = 32;
inline constexpr int kBlockThreads = 256;
inline constexpr int kBlockWarps = kBlockThreads / kWarpThreads;

// Floats of shared memory for a block: enough for a Team, unless the kernel asks for more.
template <typename Kernel>
inline constexpr int kSharedFloats = kBlockWarps;

// Unless it is 0, a kernel's registers are limited so that this many blocks fit a multiprocessor.
template <typename Kernel>
inline constexpr int kResidentBlocks = 0;

struct Thread {
  int64_t block;
  int index;
  float* shared;

  TRAIND_DEVICE int64_t grid_index() const { return block * kBlockThreads + index; }
};

// Every thread of the block must make these calls, and every thread of the warp, respectively.
#ifdef __CUDACC__
TRAIND_DEVICE void SyncBlock() { __syncthreads(); }
TRAIND_DEVICE float ShuffleXor(float value, int lanes) {
  return __shfl_xor_sync(0xffffffffU, value, lanes);
}
#else
void SyncBlock();
float ShuffleXor(float value, int lanes);
#endif

TRAIND_DEVICE int Smaller(int one, int other) { return one < other ? one : other; }

// What a tensor core reads of a factor.
TRAIND_DEVICE float TruncatedToTf32(float value) {
  uint32_t bits;
  memcpy(&bits, &value, sizeof bits);
  bits &= 0xffffe000U;
  memcpy(&value, &bits, sizeof bits);
  return value;
}

// sums [16, 8] += a [16, 8] · b [8, 8] in TF32. Every thread of the warp must call it. Lane
// 4g + t has a at (g, t), (g + 8, t), (g, t + 4) and (g + 8, t + 4); b at (t, g) and (t + 4, g);
// and the sums at (g, 2t), (g, 2t + 1), (g + 8, 2t) and (g + 8, 2t + 1).
#ifdef __CUDACC__
TRAIND_DEVICE void MultiplyAccumulate(const float (&a)[4], const float (&b)[2], float (&sums)[4]) {
  asm volatile(
      "mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32 "
      "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
      : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
      : "r"(__float_as_uint(a[0])), "r"(__float_as_uint(a[1])), "r"(__float_as_uint(a[2])),
        "r"(__float_as_uint(a[3])), "r"(__float_as_uint(b[0])), "r"(__float_as_uint(b[1])));
}
#else
void MultiplyAccumulate(const float (&a)[4], const float (&b)[2], float (&sums)[4]);
#endif

constexpr int64_t BlocksFor(int64_t threads) {
  return (threads + kBlockThreads - 1) / kBlockThreads;
}

}  // namespace traind::engine::kernels

#endif  // TRAIND_ENGINE_CUDA_KERNELS_THREAD_H_
