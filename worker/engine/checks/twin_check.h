#ifndef TRAIND_WORKER_ENGINE_CHECKS_TWIN_CHECK_H_
#define TRAIND_WORKER_ENGINE_CHECKS_TWIN_CHECK_H_

#include <string>
#include <vector>

#include "worker/engine/device/device.h"

namespace traind::engine {

// The sizes at which ops are compared. A job takes them from its model, within bounds.
struct TwinShapes {
  DType weight_dtype = DType::kF32;
  DType activation_dtype = DType::kF32;
  // The lengths of the packed sequences.
  std::vector<int32_t> lengths = {1, 33, 70};
  int64_t hidden = 64;
  int64_t intermediate = 96;
  int64_t heads = 4;
  int64_t kv_heads = 2;
  int64_t head_dim = 16;
  int64_t window = 0;
  int64_t vocab_slice = 130;
  int64_t r = 8;
  // With bf16 weights, products and attention round fp32 activations to bf16 first.
  bool bf16_products = false;
};

struct TwinMismatch {
  std::string op;
  std::string detail;
};

// Runs each op of both tables on the same seeded inputs in `device`'s memory, in each of the forms
// that a step uses, and lists the ops whose results differ by more than rounding, or that throw.
std::vector<TwinMismatch> CompareWithTwins(Device& device, const Ops& fused, const Ops& twins,
                                           const TwinShapes& shapes);

}  // namespace traind::engine

#endif  // TRAIND_WORKER_ENGINE_CHECKS_TWIN_CHECK_H_
