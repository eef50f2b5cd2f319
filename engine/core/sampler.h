#ifndef TRAIND_ENGINE_CORE_SAMPLER_H_
#define TRAIND_ENGINE_CORE_SAMPLER_H_

#include <vector>

#include "absl/status/statusor.h"
#include "engine/core/backend.h"
#include "engine/core/executor.h"
#include "engine/core/sequence_table.h"
#include "engine/sampling.h"

namespace traind::engine {

// Checks the requests, of which there is at least one, and gives what a rank could use for them.
absl::StatusOr<CacheShape> CacheFor(const Sampling& sampling, const PlanRequest& request,
                                    size_t adapters, int ranks);

// A workspace with a cache, for some adapters' present values. The ranks share the requests and
// make their passes in step. All follow every completion, and so know when to stop.
class Sampler {
 public:
  // `stages` and the adapters must outlive it.
  Sampler(const StageList& stages, const PlanRequest& request, const Plan& plan,
          const Backend& backend, Adapters adapters);

  // After an error it is of no more use.
  absl::StatusOr<std::vector<Completion>> Run(const Sampling& sampling);

  Adapters adapters() const { return adapters_; }

 private:
  struct Choice {
    int64_t request = -1;
    int32_t token = 0;
    float log_prob = 0;
    int64_t reused_tokens = 0;
  };

  // Gives the rank of each request.
  std::vector<int> Deal(const Sampling& sampling);
  // Makes a pass, and gives what every rank chose in its own.
  absl::StatusOr<std::vector<Choice>> Choose(const Sampling& sampling,
                                             const std::vector<Completion>& completions);
  absl::Status FindStopStrings(const Sampling& sampling, const std::vector<Choice>& choices,
                               std::vector<Completion>& completions) const;

  Backend backend_;
  std::vector<const Adapter*> adapters_;
  int64_t slots_;
  Executor executor_;
  SequenceTable table_;
};

}  // namespace traind::engine

#endif  // TRAIND_ENGINE_CORE_SAMPLER_H_
