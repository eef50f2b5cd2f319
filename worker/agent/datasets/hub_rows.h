#ifndef TRAIND_WORKER_AGENT_DATASETS_HUB_ROWS_H_
#define TRAIND_WORKER_AGENT_DATASETS_HUB_ROWS_H_

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "worker/agent/task_context.h"
#include "worker/data/prepare.h"

namespace traind::agent {

struct HubRows {
  // By the URI that the job's spec now has.
  std::map<std::string, std::vector<DataFile>> files;
  // They stay in the cache for as long as this lives.
  std::shared_ptr<const void> lease;
};

// Fetches what the hf:// URIs of `data.train` and `data.eval` name, and pins those in the job's
// spec to their commits. URIs of one dataset and revision get one commit.
absl::StatusOr<HubRows> FetchHubRows(TaskContext& context, const DataOptions& options,
                                     v1::PreparedJob& job);

}  // namespace traind::agent

#endif  // TRAIND_WORKER_AGENT_DATASETS_HUB_ROWS_H_
