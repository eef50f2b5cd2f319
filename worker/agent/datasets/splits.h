#ifndef TRAIND_WORKER_AGENT_DATASETS_SPLITS_H_
#define TRAIND_WORKER_AGENT_DATASETS_SPLITS_H_

#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "job/spec/dataset_uri.h"
#include "worker/agent/datasets/dataset_card.h"

namespace traind::agent {

struct Split {
  // Empty where the dataset has only one.
  std::string config;
  std::string name;
  std::vector<std::string> files;
  // As in DatasetConfig.
  std::vector<std::string> other_options;
};

// Finds the split that `uri` names among a repository's sorted `files`, as `datasets` does: by the
// README's `configs`, and otherwise by the files' names. Where `uri` names no split, it is `train`,
// or for evaluation whichever of `validation` and `test` there is.
absl::StatusOr<Split> FindSplit(const DatasetUri& uri, bool for_evaluation,
                                std::span<const DatasetConfig> configs,
                                std::span<const std::string> files);

}  // namespace traind::agent

#endif  // TRAIND_WORKER_AGENT_DATASETS_SPLITS_H_
