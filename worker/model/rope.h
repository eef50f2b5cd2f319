#ifndef TRAIND_WORKER_MODEL_ROPE_H_
#define TRAIND_WORKER_MODEL_ROPE_H_

#include <vector>

#include "absl/status/statusor.h"
#include "worker/model/config.h"
#include "worker/model/json.h"

namespace traind {

// ModelConfig::rope_frequencies, from rope_theta and rope_scaling or from their successor,
// rope_parameters. `model` has its head_dim and max_positions.
absl::StatusOr<std::vector<double>> ReadRopeFrequencies(const Json& config_json,
                                                        const ModelConfig& model,
                                                        double default_theta);

}  // namespace traind

#endif  // TRAIND_WORKER_MODEL_ROPE_H_
