#include "worker/model/rope.h"

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>
#include <numbers>

#include "common/status_macros.h"

namespace traind {
namespace {

// Llama 3 slows the pairs that turn few times within the original context, leaves the fast ones
// alone, and blends those between.
void ScaleAsLlama3(JsonFields& rope, double context, std::vector<double>& frequencies) {
  const double factor = rope.Positive("factor", 0);
  const double low = rope.Positive("low_freq_factor", 0);
  const double high = rope.Positive("high_freq_factor", 0);
  if (high < low) rope.Refuse("high_freq_factor", "but must not be below low_freq_factor");
  if (!rope.status().ok()) return;
  for (double& frequency : frequencies) {
    const double turns = context * frequency / (2 * std::numbers::pi);
    const double kept = turns <= low ? 0 : turns >= high ? 1 : (turns - low) / (high - low);
    frequency *= kept + (1 - kept) / factor;
  }
}

void RefusePartialRotation(JsonFields& fields) {
  if (fields.Number("partial_rotary_factor", 1) != 1) {
    fields.Refuse("partial_rotary_factor", "but only 1 is supported");
  }
}

}  // namespace

absl::StatusOr<std::vector<double>> ReadRopeFrequencies(const Json& config_json,
                                                        const ModelConfig& model,
                                                        double default_theta) {
  JsonFields config(config_json);
  const Json* scaling = config.Find("rope_scaling");
  const char* key = scaling != nullptr && !scaling->empty() ? "rope_scaling" : "rope_parameters";
  const Json parameters = config.Find(key) ? *config.Find(key) : Json::object();
  if (!parameters.is_object() || std::any_of(parameters.begin(), parameters.end(),
                                             [](const Json& item) { return item.is_object(); })) {
    config.Refuse(key, "but must be one set of parameters for all layers");
  }
  JsonFields rope(parameters);
  RefusePartialRotation(config);
  RefusePartialRotation(rope);

  const double theta = rope.Positive("rope_theta", config.Positive("rope_theta", default_theta));
  std::vector<double> frequencies;
  for (int64_t i = 0; i < model.head_dim; i += 2) {
    frequencies.push_back(std::pow(theta, -static_cast<double>(i) / model.head_dim));
  }

  const char* type_key = rope.Find("rope_type") ? "rope_type" : "type";
  const std::string type = rope.Text(type_key, "default");
  if (type == "llama3") {
    constexpr char kContext[] = "original_max_position_embeddings";
    const double context = config.Positive(kContext, rope.Positive(kContext, model.max_positions));
    ScaleAsLlama3(rope, context, frequencies);
  } else if (type == "linear") {
    const double factor = rope.Positive("factor", 0);
    for (double& frequency : frequencies) frequency /= factor;
  } else if (type != "default") {
    rope.Refuse(type_key, "but the supported RoPE types are default, linear and llama3");
  }
  RETURN_IF_ERROR(config.status());
  RETURN_IF_ERROR(At(key, rope.status()));
  return frequencies;
}

}  // namespace traind
