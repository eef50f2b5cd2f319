#ifndef TRAIND_ENGINE_CORE_ENGINE_H_
#define TRAIND_ENGINE_CORE_ENGINE_H_

#include <map>
#include <memory>
#include <optional>

#include "absl/status/statusor.h"
#include "engine/core/backend.h"
#include "engine/core/executor.h"
#include "engine/core/optimizer.h"
#include "engine/core/sampler.h"

namespace traind::engine {

using AdapterId = int;
// Runs the base alone.
inline constexpr AdapterId kNoAdapter = -1;
// The adapters that share a call, which its rows name by their places. Every rank gives the same.
using AdapterIds = absl::Span<const AdapterId>;

// One rank's part of a frozen base, and the adapters that live on it. It knows no loss, no data and
// no schedule: those are its callers'. Every rank makes the same calls, each with its own batch,
// which may be empty. A rank that fails leaves the others waiting, so an error ends a gang of
// several. Calls that give no status throw.
class Engine {
 public:
  // The workspace is planned for the request's adapter, and is allocated on first use.
  Engine(const PlanRequest& request, const Plan& plan, const Backend& backend);

  // Adds an adapter that is no larger than the request's, with rank 0's `values`. Only one that has
  // an optimizer can be trained. The plan counts the memory of one adapter.
  absl::StatusOr<AdapterId> Create(const LoraConfig& lora, std::span<const float> values,
                                   const std::optional<OptimizerSpec>& optimizer);
  // Sets DoRA's magnitudes to their rows' norms, as PEFT starts them, which takes a pass over the
  // base. The adapter then computes what plain LoRA would.
  absl::Status StartMagnitudes(AdapterId id);

  // Without dropout.
  absl::StatusOr<Scores> Forward(AdapterIds ids, const Batch& batch);
  // Adds the gradient of the sum of weight · -log_prob to each row's adapter's. An objective makes
  // the host wait between the two directions; weights that are known beforehand do not.
  absl::Status ForwardBackward(AdapterIds ids, const Batch& batch, std::span<const float> weights);
  absl::StatusOr<Scores> ForwardBackward(AdapterIds ids, const Batch& batch,
                                         const Objective& objective);
  // Sums the gradient over the ranks, applies it and clears it. The ranks that `vote` are counted
  // in the same all-reduce, so that all learn of them at the same step.
  absl::StatusOr<Measures> Step(AdapterId id, const OptimizerArgs& args, bool vote = false);
  // The ranks share the requests, and each gets every completion. The cache serves later calls too,
  // until other adapters are sampled, one changes, or a batch is scored or trained. A sequence that
  // `plan.sampling_bytes` has no room for is kResourceExhausted.
  absl::StatusOr<std::vector<Completion>> Sample(AdapterIds ids, const Sampling& sampling);

  // An adapter's state is its values and then its optimizer's moments. These take the first
  // `count` floats, which are either the values or all. Load gives rank 0's to every rank.
  absl::Status Load(AdapterId id, std::span<const float> state, int64_t count);
  void Save(AdapterId id, std::span<float> state) const;
  // Forgets the adapter's optimizer, and hands over the rest; null for an unknown id.
  std::unique_ptr<Adapter> Release(AdapterId id);

  // Explains a loss that is not finite.
  absl::StatusOr<std::optional<int>> FirstNonFiniteLayer(AdapterId id, const Batch& batch);

  const Adapter& adapter(AdapterId id) const { return *EntryOf(id).adapter; }
  const StageList& stages() const { return stages_; }
  const PlanRequest& request() const { return request_; }
  const Plan& plan() const { return plan_; }
  const Backend& backend() const { return backend_; }

 private:
  struct Entry {
    std::vector<Matrix> State(int64_t count) const;

    std::unique_ptr<Adapter> adapter;
    std::unique_ptr<Optimizer> optimizer;
  };

  std::vector<const Adapter*> Find(AdapterIds ids, bool to_train = false) const;
  const Entry& EntryOf(AdapterId id) const;
  const Entry& Trainable(AdapterId id) const;
  absl::Status Load(const Entry& entry, std::span<const float> state, int64_t count);
  // Counts as progress.
  Executor& NextPass();
  absl::Status PrepareSampler(Adapters adapters, CacheShape wanted);
  void DropSampler();

  PlanRequest request_;
  Plan plan_;
  Backend backend_;
  StageList stages_;
  std::map<AdapterId, Entry> entries_;
  AdapterId next_id_ = 0;
  // At most one of these has its workspace.
  std::unique_ptr<Executor> executor_;
  std::unique_ptr<Sampler> sampler_;
  // What that sampler was made for.
  CacheShape sampler_wanted_;
  bool is_sampling_ = false;
  // Differs for every workspace, since a graph holds addresses.
  uint64_t workspace_key_ = 0;
};

}  // namespace traind::engine

#endif  // TRAIND_ENGINE_CORE_ENGINE_H_
