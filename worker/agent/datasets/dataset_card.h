#ifndef TRAIND_WORKER_AGENT_DATASETS_DATASET_CARD_H_
#define TRAIND_WORKER_AGENT_DATASETS_DATASET_CARD_H_

#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"

namespace traind::agent {

struct SplitPatterns {
  std::string name;
  std::vector<std::string> patterns;
};

// An entry of `configs`, in the YAML of a dataset's README.md.
struct DatasetConfig {
  std::string name = "default";
  bool is_default = false;
  // Its patterns start there. Empty, or else it ends with a slash.
  std::string folder;
  // Empty where the files' names say which split they are in.
  std::vector<SplitPatterns> splits;
  // Options of `datasets`' readers, such as `field`, that traind does not apply.
  std::vector<std::string> other_options;
};

// The YAML between the lines of `---` that open a README. Empty if it has none.
std::string_view FrontMatterOf(std::string_view readme);

// Empty where it lists none.
absl::StatusOr<std::vector<DatasetConfig>> ParseDatasetConfigs(std::string_view yaml);

}  // namespace traind::agent

#endif  // TRAIND_WORKER_AGENT_DATASETS_DATASET_CARD_H_
