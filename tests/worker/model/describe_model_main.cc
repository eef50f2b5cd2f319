// Prints what we make of a config.json, for the parity tests to compare with transformers.

#include <iostream>
#include <nlohmann/json.hpp>

#include "common/status_macros.h"
#include "worker/model/json.h"
#include "worker/model/model_files.h"
#include "worker/model/tensors.h"

namespace traind {
namespace {

absl::Status Print(const Path& path) {
  ASSIGN_OR_RETURN(const std::string text, ReadModelText(path));
  ASSIGN_OR_RETURN(const ModelConfig config, ParseModelConfig(text));
  Json model = {{"rope_frequencies", config.rope.frequencies},
                {"windows", config.windows},
                {"norm_epsilon", config.norm_epsilon},
                {"max_positions", config.max_positions}};
  for (const TensorSpec& tensor : ListTensors(config)) model["tensors"][tensor.name] = tensor.shape;
  std::cout << CompactJson(model) << '\n';
  return absl::OkStatus();
}

}  // namespace
}  // namespace traind

int main(int argc, char** argv) {
  const absl::Status status =
      argc == 2 ? traind::Print(argv[1]) : traind::BadInput("usage: describe_model config.json");
  if (status.ok()) return 0;
  std::cerr << status.message() << '\n';
  return 2;
}
