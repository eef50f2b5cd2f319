#ifndef TRAIND_WORKER_AGENT_DATASETS_SELECTION_H_
#define TRAIND_WORKER_AGENT_DATASETS_SELECTION_H_

#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "job/spec/dataset_uri.h"
#include "model/hub/dataset.h"
#include "worker/agent/datasets/dataset_card.h"

namespace traind::agent {

// What one entry of `data.train` or `data.eval` stands for.
struct Selection {
  // With its commit, and the config and split that were chosen.
  DatasetUri pinned;
  // In order. A slice lies among their rows.
  std::vector<std::string> files;
  // Empty for none.
  std::string warning;
};

// Finds the files that URIs name in one commit. It downloads at most the dataset's card.
class FileSelector {
 public:
  explicit FileSelector(hub::Dataset& dataset) : dataset_(dataset) {}

  // `for_evaluation` is as in FindSplit.
  absl::StatusOr<Selection> Select(const DatasetUri& uri, bool for_evaluation);

 private:
  absl::StatusOr<std::vector<std::string>> Match(const std::string& pattern) const;
  absl::StatusOr<std::vector<DatasetConfig>> ReadConfigs();

  hub::Dataset& dataset_;
  std::optional<std::vector<DatasetConfig>> configs_;
};

}  // namespace traind::agent

#endif  // TRAIND_WORKER_AGENT_DATASETS_SELECTION_H_
