#ifndef TRAIND_CLIENT_TRAINCTL_DATA_MAPPING_H_
#define TRAIND_CLIENT_TRAINCTL_DATA_MAPPING_H_

#include <string>

#include "absl/status/statusor.h"

namespace traind::trainctl {

// Reads `yaml` as a job reads that key of its section `data`, and gives it as a JSON object.
absl::StatusOr<std::string> DataMappingAsJson(const std::string& key, const std::string& yaml);

}  // namespace traind::trainctl

#endif  // TRAIND_CLIENT_TRAINCTL_DATA_MAPPING_H_
