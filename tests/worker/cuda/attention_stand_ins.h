#ifndef TRAIND_TESTS_WORKER_CUDA_ATTENTION_STAND_INS_H_
#define TRAIND_TESTS_WORKER_CUDA_ATTENTION_STAND_INS_H_

#include <cstdint>

namespace traind::engine {

// Plants a fault, unless it is -1: cuDNN's stand-in then sees only this many earlier keys.
inline int64_t cudnn_stand_in_window = -1;

}  // namespace traind::engine

#endif  // TRAIND_TESTS_WORKER_CUDA_ATTENTION_STAND_INS_H_
