#ifndef TRAIND_COMMON_HOST_RESOURCES_H_
#define TRAIND_COMMON_HOST_RESOURCES_H_

#include <cstdint>

#include "absl/status/statusor.h"

namespace traind {

// By this process's affinity, and its control group's quota.
int UsableCores();
// What could be allocated without swapping, within the control group's limit.
absl::StatusOr<int64_t> AvailableMemory();

}  // namespace traind

#endif  // TRAIND_COMMON_HOST_RESOURCES_H_
