#include "plan/planner.h"

#include <algorithm>
#include <functional>
#include <ranges>
#include <set>

#include "plan/footprint.h"
#include "plan/held_base.h"

namespace traind {
namespace {

// Micro-batch sizes. Below `efficient`, products slow down enough that recomputing blocks is the
// better way to save memory. Past `ample` they gain nothing, but a sharded or offloaded base is
// moved once for each micro-batch, so there they grow to `most`.
struct TokenLimits {
  int64_t efficient, ample, most;
};

TokenLimits LimitsOf(DeviceKind device) {
  return device == DeviceKind::kCpu ? TokenLimits{256, 1024, 4096} : TokenLimits{2048, 8192, 32768};
}

// The first of first...last for which `holds`, which turns true once, is true; or last + 1.
template <typename Predicate>
int64_t FirstWhere(int64_t first, int64_t last, const Predicate& holds) {
  const auto values = std::views::iota(first, last + 1);
  return first + (std::ranges::partition_point(values, std::not_fn(holds)) - values.begin());
}

struct Offloaded {
  bool base = false;
  bool activations = false;
};

// Where the base and the activations lie.
struct Holding {
  Sharding sharding;
  Offloaded offloaded;
};

class Planner {
 public:
  Planner(const PlanRequest& request, const StageList& stages)
      : request_(request),
        ranks_(std::ssize(request.budgets)),
        nodes_(std::ssize(std::set(request.nodes.begin(), request.nodes.end()))),
        stages_(stages),
        held_(request.model, stages.base, BaseQuantization(request)) {}

  std::optional<Plan> Fastest() const {
    for (const Offloaded offloaded : OffloadsToTry()) {
      if (std::optional<Plan> plan = FastestWith(offloaded)) return WithGraphs(*plan);
    }
    return std::nullopt;
  }

  Plan Smallest() const {
    const auto with = [&](Offloaded offloaded) {
      return With({request_.sharding.value_or(Sharding::kFullShard), offloaded},
                  request_.data.smallest_batch(), request_.model.num_layers() - 1);
    };
    return with(std::ranges::min(OffloadsToTry(), {}, [&](Offloaded offloaded) {
      return with(offloaded).ranks[0].total();
    }));
  }

 private:
  // Blocks' inputs move far fewer bytes than the base does. A CPU gains nothing by either.
  std::vector<Offloaded> OffloadsToTry() const {
    if (request_.offload == Offload::kAlways) return {{true, true}};
    if (request_.offload == Offload::kNever || request_.device == DeviceKind::kCpu) return {{}};
    return {{}, {.activations = true}, {.base = true}, {true, true}};
  }

  // Only in memory that is left over. A collective inside a graph would have no time-out, copies to
  // and from the host have streams of their own, and a graph cannot wait, as
  // the loss of preferences does for the log-probabilities.
  Plan WithGraphs(const Plan& plan) const {
    if (request_.device == DeviceKind::kCpu || request_.reference_ops || request_.forward_only ||
        request_.row_kind != RowKind::kAnswer || plan.sharded() || plan.offloads_base ||
        plan.offloads_activations ||
        std::ranges::any_of(stages_.stages, &StageSpec::waits_for_device)) {
      return plan;
    }
    Plan graphed = plan;
    graphed.uses_graphs = true;
    PlaceBase(MemoryBesideBase(request_, stages_, graphed), graphed);
    return Fits(graphed) ? graphed : plan;
  }

  std::optional<Plan> FastestWith(Offloaded offloaded) const {
    if (request_.sharding) return FastestFor({*request_.sharding, offloaded});
    // Whole copies would multiply both the host's memory and the bytes fetched from it.
    if (offloaded.base && ranks_ > 1) {
      std::optional<Plan> split = FastestSplit(offloaded, /*hybrid=*/nodes_ > 1);
      return split ? split : FastestFor({Sharding::kReplicate, offloaded});
    }
    std::optional<Plan> whole = FastestFor({Sharding::kReplicate, offloaded});
    if (ranks_ == 1 || (whole && whole->recomputed_blocks == 0)) return whole;
    // With one rank on each node, a hybrid plan is the whole one again.
    std::optional<Plan> split = FastestSplit(offloaded, nodes_ > 1 && nodes_ < ranks_);
    return whole && (!split || whole->recomputed_blocks <= split->recomputed_blocks) ? whole
                                                                                     : split;
  }

  std::optional<Plan> FastestSplit(Offloaded offloaded, bool hybrid) const {
    std::optional<Plan> plan = hybrid ? FastestFor({Sharding::kHybrid, offloaded}) : std::nullopt;
    return plan ? plan : FastestFor({Sharding::kFullShard, offloaded});
  }

  std::optional<Plan> FastestFor(Holding holding) const {
    const DataShape& data = request_.data;
    const TokenLimits limits = LimitsOf(request_.device);
    // Rows are whole, so the fullest rank can have up to one more than an equal part.
    const int64_t rank_tokens = std::min(
        {data.largest_step_tokens, CeilDiv(data.rows_per_step, ranks_) * data.smallest_batch(),
         CeilDiv(data.largest_step_tokens, ranks_) + data.smallest_batch()});
    const auto capped = [&](int64_t limit) {
      return std::max(data.smallest_batch(), std::min(limit, rank_tokens));
    };
    const bool fetches = holding.offloaded.base;
    const bool moves = fetches || (holding.sharding != Sharding::kReplicate && ranks_ > 1);
    const int64_t wanted = capped(
        std::max({limits.efficient, fetches ? TokensToHideFetch(holding) : 0, TokensToShare(2)}));
    const int64_t useful = capped(std::max(moves ? limits.most : limits.ample, TokensToShare(16)));
    const int last = request_.model.num_layers() - 1;
    // Only a recomputed block has no more than its input to keep.
    const int fewest = request_.offload == Offload::kAlways || request_.forward_only ? last : 0;
    // A GPU's overheads are estimates, so a micro-batch that is merely nicer leaves more room.
    const double spare = request_.device == DeviceKind::kCuda ? 0.05 : 0;
    const int64_t too_many = FirstWhere(wanted, useful, [&](int64_t tokens) {
      return !Fits(With(holding, tokens, fewest), spare);
    });
    if (too_many > wanted) return With(holding, too_many - 1, fewest);

    const std::set<int64_t> sizes = {wanted, capped(limits.efficient), data.smallest_batch()};
    for (const int64_t tokens : sizes | std::views::reverse) {
      const int64_t blocks = FirstWhere(
          fewest, last, [&](int64_t count) { return Fits(With(holding, tokens, count)); });
      if (blocks <= last) return With(holding, tokens, blocks);
    }
    return std::nullopt;
  }

  // An ample micro-batch takes as long as fetching a whole 16-bit base from the host does.
  int64_t TokensToHideFetch(Holding holding) const {
    const int64_t copies = holding.sharding == Sharding::kReplicate ? ranks_
                           : holding.sharding == Sharding::kHybrid  ? std::max<int64_t>(1, nodes_)
                                                                    : 1;
    const Quantization encoding = BaseQuantization(request_);
    const int64_t packing = encoding == Quantization::kNone ? 1 : 16 / CodeBits(encoding);
    return LimitsOf(request_.device).ample * copies / ranks_ / packing;
  }

  // Each micro-batch computes a shared prefix again, so it should have room for `times` that. It
  // needs no more than a step has, with a margin for the steps that were not measured.
  int64_t TokensToShare(int64_t times) const {
    if (!SharesPrefixes(request_) || request_.lora.dropout > 0) return 0;
    const DataShape& data = request_.data;
    return std::min({times * data.shared_prefix, data.largest_step_distinct_tokens * 9 / 8,
                     std::max(LimitsOf(request_.device).most, 2 * data.smallest_batch())});
  }

  // Whether each rank keeps within its budget, less the share `spare` of it.
  bool Fits(const Plan& plan, double spare = 0) const {
    return std::ranges::equal(
        plan.ranks, request_.budgets, [&](const RankMemory& rank, int64_t budget) {
          return static_cast<double>(rank.total()) <= (1 - spare) * static_cast<double>(budget);
        });
  }

  Plan With(Holding holding, int64_t tokens, int64_t recomputed_blocks) const {
    Plan plan{.base_dtype = stages_.base.dtype,
              .activation_dtype = ActivationDType(request_),
              .sharding = holding.sharding,
              .shares = std::vector<int64_t>(ranks_, 1),
              .micro_batch_tokens = tokens,
              .recomputed_blocks = static_cast<int>(recomputed_blocks),
              .quantization = BaseQuantization(request_),
              .offloads_base = holding.offloaded.base,
              .offloads_activations = holding.offloaded.activations && recomputed_blocks > 0};
    if (holding.sharding == Sharding::kHybrid && nodes_ > 1) plan.nodes = request_.nodes;
    const RankMemory beside = MemoryBesideBase(request_, stages_, plan);
    PlaceBase(beside, plan);
    if (!plan.sharded() || plan.offloads_base) return plan;

    for (const std::vector<int>& copy : CopiesOfBase(plan)) ShareByRoom(copy, plan);
    PlaceBase(beside, plan);
    return plan;
  }

  // Equal shards gather fastest, so budgets that are nearly equal keep them while they fit.
  void ShareByRoom(const std::vector<int>& copy, Plan& plan) const {
    const auto budget = [&](int rank) { return request_.budgets[rank]; };
    const auto fits = [&](int rank) { return plan.ranks[rank].total() <= budget(rank); };
    const auto [least, most] = std::ranges::minmax(copy | std::views::transform(budget));
    if (least == most || (std::ranges::all_of(copy, fits) && most - least < least / 10)) return;

    const auto room = [&](int rank) {
      const RankMemory& memory = plan.ranks[rank];
      return std::max<int64_t>(1, budget(rank) - (memory.total() - memory.base));
    };
    const int64_t most_room = std::ranges::max(copy | std::views::transform(room));
    for (const int rank : copy) {
      plan.shares[rank] = std::max<int64_t>(1, 4096 * room(rank) / most_room);
    }
  }

  // A CPU's budget is for its whole process, and so covers what would be on a GPU's host.
  void PlaceBase(const RankMemory& beside, Plan& plan) const {
    const bool on_cpu = request_.device == DeviceKind::kCpu;
    plan.ranks.assign(ranks_, beside);
    if (on_cpu) plan.ranks[0].adapters += CheckpointCopyBytes(request_);
    for (size_t rank = 0; const BaseMemory& memory : held_.MemoryOfRanks(plan)) {
      RankMemory& of_rank = plan.ranks[rank++];
      (plan.offloads_base && !on_cpu ? of_rank.host : of_rank.base) += memory.shard;
      of_rank.gather_buffers = memory.buffers();
    }
  }

  const PlanRequest& request_;
  int64_t ranks_, nodes_;
  const StageList& stages_;
  HeldBase held_;
};

}  // namespace

std::optional<Plan> FastestPlan(const PlanRequest& request, const StageList& stages) {
  return Planner(request, stages).Fastest();
}

Plan SmallestPlan(const PlanRequest& request, const StageList& stages) {
  return Planner(request, stages).Smallest();
}

}  // namespace traind
