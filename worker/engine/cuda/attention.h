#ifndef TRAIND_WORKER_ENGINE_CUDA_ATTENTION_H_
#define TRAIND_WORKER_ENGINE_CUDA_ATTENTION_H_

#include "worker/engine/ops/ops.h"
#include "worker/plan/plan.h"

namespace traind::engine {

struct AttentionDevice {
  // A CPU will do where stand-ins for the GPU's kernels are registered with ATen, as in tests.
  DeviceKind kind = DeviceKind::kCuda;
  int index = 0;
  // The first number of the compute capability.
  int major = 0;
};

// Replaces both attention ops by ones that queue on LibTorch's current stream and use `ops.Copy`.
// Calls with a soft cap still go to those that `ops` had.
void AddAttention(const AttentionDevice& device, Ops& ops);

}  // namespace traind::engine

#endif  // TRAIND_WORKER_ENGINE_CUDA_ATTENTION_H_
