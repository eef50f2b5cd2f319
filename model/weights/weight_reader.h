#ifndef TRAIND_MODEL_WEIGHTS_WEIGHT_READER_H_
#define TRAIND_MODEL_WEIGHTS_WEIGHT_READER_H_

#include <cstdint>
#include <span>
#include <string>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"

namespace traind {

// Fills `values` with a tensor's elements from `first` on.
using WeightReader = absl::FunctionRef<absl::Status(const std::string& name, int64_t first,
                                                    std::span<float> values)>;

}  // namespace traind

#endif  // TRAIND_MODEL_WEIGHTS_WEIGHT_READER_H_
