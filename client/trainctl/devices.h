#ifndef TRAIND_CLIENT_TRAINCTL_DEVICES_H_
#define TRAIND_CLIENT_TRAINCTL_DEVICES_H_

#include <cstdint>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"

namespace traind::trainctl {

// Each GPU's bytes, from a list such as "8x80GiB" or "80GiB,2x40GiB".
absl::StatusOr<std::vector<int64_t>> ParseDevices(std::string_view list);

}  // namespace traind::trainctl

#endif  // TRAIND_CLIENT_TRAINCTL_DEVICES_H_
