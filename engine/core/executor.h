#ifndef TRAIND_ENGINE_CORE_EXECUTOR_H_
#define TRAIND_ENGINE_CORE_EXECUTOR_H_

#include <functional>
#include <optional>
#include <span>
#include <vector>

#include "absl/types/span.h"
#include "engine/core/input_stash.h"

namespace traind::engine {

// For each of a batch's scored targets.
struct Scores {
  std::vector<float> log_probs;
  // 1 where the target was the model's first choice, and else 0.
  std::vector<float> hits;
};

// For each of a batch's draws.
struct Drawn {
  std::vector<int32_t> tokens;
  std::vector<float> log_probs;
};

// Gives each target's weight. The gradient is that of the sum of weight · -log_prob. It runs
// within a pass, and not for an empty batch, so it may call neither the engine nor a collective.
using Objective = std::function<std::vector<float>(const Scores&)>;

// Those that a batch's AdapterRanges index. Null runs the base alone, and cannot be trained.
using Adapters = absl::Span<const Adapter* const>;

// Runs the stages over a batch. It owns the workspace, the order of gathering, recomputation, and
// where the backward pass ends. It knows nothing of ranks, but since the base may be sharded every
// rank makes the same calls, if need be with an empty batch. Failures are thrown.
class Executor {
 public:
  // All but `request` and `plan` must outlive the executor.
  Executor(const StageList& stages, const PlanRequest& request, const Plan& plan, UnitSource& base,
           Device& device, const Ops& ops);

  Scores Score(const Batch& batch, Adapters adapters);
  // Only with a plan that has a cache.
  Drawn Sample(const CachedBatch& batch, Adapters adapters);
  // The first layer whose output is not finite, under training's dropout.
  std::optional<int> FirstNonFiniteLayer(const Batch& batch, const Adapter& adapter);

  // These add to the adapters' gradients and totals. With weights that are known beforehand nothing
  // waits for the device, and given `graph_key` a GPU may replay the pass as a graph.
  void Train(const Batch& batch, Adapters adapters, std::span<const float> weights,
             std::optional<uint64_t> graph_key);
  Scores Train(const Batch& batch, Adapters adapters, const Objective& objective);

  // Within a pass.
  bool busy() const { return busy_; }

 private:
  using Work = std::function<void(Pass&, std::span<const Visit>)>;

  // Gives `work` a pass over a batch that is not empty, and takes part in all of the pass's
  // gathers.
  void WithPass(const Batch& batch, Adapters adapters, bool trains, std::span<const float> weights,
                const Work& work);
  void RequireFit(const Batch& batch, Adapters adapters) const;
  void RunForward(Pass& pass) const;
  void RunBackward(Pass& pass, std::span<const Visit> visits) const;
  Scores DownloadScores(const Pass& pass) const;

  const StageList& stages_;
  UnitSource& base_;
  Device& device_;
  const Ops& ops_;
  int recomputed_layers_;
  int64_t most_tokens_, longest_row_, vocab_size_;
  bool busy_ = false;
  Workspace space_;
  InputStash stash_;
};

}  // namespace traind::engine

#endif  // TRAIND_ENGINE_CORE_EXECUTOR_H_
