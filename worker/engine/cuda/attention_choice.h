#ifndef TRAIND_WORKER_ENGINE_CUDA_ATTENTION_CHOICE_H_
#define TRAIND_WORKER_ENGINE_CUDA_ATTENTION_CHOICE_H_

#include "worker/engine/ops/ops.h"

namespace traind::engine {

enum class AttentionKernel { kTwin, kStrips, kFlash, kCudnn };

// A function of the shapes and the card alone, so that equal calls give equal results. `major` is
// the first number of the card's compute capability.
AttentionKernel ChooseAttention(const AttentionArgs& args, int major);

int64_t LongestSequence(const AttentionArgs& args);

}  // namespace traind::engine

#endif  // TRAIND_WORKER_ENGINE_CUDA_ATTENTION_CHOICE_H_
