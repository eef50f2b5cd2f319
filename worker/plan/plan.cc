#include "worker/plan/plan.h"

#include <algorithm>
#include <bit>
#include <functional>
#include <ranges>
#include <tuple>

#include "absl/strings/str_join.h"
#include "common/status_macros.h"
#include "worker/plan/footprint.h"

namespace traind {
namespace {

// Micro-batch sizes. Below `efficient`, products slow down enough that recomputing blocks is the
// better way to save memory. Past `ample` they gain nothing, but a sharded base is gathered once
// for each micro-batch, so there they grow to `most`.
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

class Planner {
 public:
  explicit Planner(const PlanRequest& request)
      : request_(request),
        ranks_(std::ssize(request.budgets)),
        base_(request.model, BaseDType(request), request.device) {}

  // The fastest plan that fits, if any does.
  std::optional<Plan> Best() const {
    if (request_.sharding) return BestFor(*request_.sharding);
    std::optional<Plan> whole = BestFor(Sharding::kReplicate);
    if (ranks_ == 1 || (whole && whole->recomputed_blocks == 0)) return whole;
    std::optional<Plan> split = BestFor(Sharding::kFullShard);
    return whole && (!split || whole->recomputed_blocks <= split->recomputed_blocks) ? whole
                                                                                     : split;
  }

  // The plan that needs the least memory.
  Plan Smallest() const {
    return With(request_.sharding.value_or(Sharding::kFullShard), request_.data.longest_row,
                request_.model.layers - 1);
  }

  void AddEstimates(Plan& plan) const {
    const DataShape& data = request_.data;
    const int64_t mean_row = data.mean_step_tokens / std::max<int64_t>(1, data.rows_per_step);
    const double repeated = 0.5 * plan.recomputed_blocks / request_.model.layers;
    plan.flops_per_step = static_cast<double>(data.mean_step_tokens) *
                          (BlockFlopsPerToken(request_.model, mean_row) * (1 + repeated) +
                           HeadFlopsPerToken(request_.model));
    int64_t bytes = 2 * 4 * LayOutAdapters(request_.model, request_.lora).elements;
    if (plan.sharded()) {
      // The blocks go round twice, and the embedding and the head once each.
      const int64_t pass = 2 * request_.model.layers * base_.units()[base_.BlockUnit(0)].bytes +
                           2 * base_.slices() * base_.units().front().bytes;
      bytes += pass * CeilDiv(data.mean_step_tokens, ranks_ * plan.micro_batch_tokens);
    }
    plan.bytes_moved_per_step = bytes / ranks_ * (ranks_ - 1);
    plan.busy_ranks = std::clamp<int64_t>(data.rows_per_step, 1, ranks_);
    if (plan.busy_ranks < ranks_) {
      plan.warnings.push_back(absl::StrCat(
          "a step has ", data.rows_per_step, " rows for ", ranks_, " ranks, which leaves ",
          ranks_ - data.rows_per_step, " idle: raise train.global_batch_size or use fewer ranks"));
    }
  }

 private:
  std::optional<Plan> BestFor(Sharding sharding) const {
    const DataShape& data = request_.data;
    const TokenLimits limits = LimitsOf(request_.device);
    // Rows are whole, so the fullest rank can have up to one more than an equal part.
    const int64_t rank_tokens =
        std::min({data.largest_step_tokens, CeilDiv(data.rows_per_step, ranks_) * data.longest_row,
                  CeilDiv(data.largest_step_tokens, ranks_) + data.longest_row});
    const auto capped = [&](int64_t limit) {
      return std::max(data.longest_row, std::min(limit, rank_tokens));
    };
    const bool gathers = sharding == Sharding::kFullShard && ranks_ > 1;
    const int64_t efficient = capped(limits.efficient);
    // A GPU's overheads are estimates, so a micro-batch that is merely nicer leaves room for error.
    const double spare = request_.device == DeviceKind::kCuda ? 0.05 : 0;
    const int64_t too_many =
        FirstWhere(efficient, capped(gathers ? limits.most : limits.ample),
                   [&](int64_t tokens) { return !Fits(With(sharding, tokens, 0), spare); });
    if (too_many > efficient) return With(sharding, too_many - 1, 0);

    const int last = request_.model.layers - 1;
    for (const int64_t tokens : {efficient, data.longest_row}) {
      const int64_t blocks =
          FirstWhere(0, last, [&](int64_t count) { return Fits(With(sharding, tokens, count)); });
      if (blocks <= last) return With(sharding, tokens, blocks);
    }
    return std::nullopt;
  }

  // Whether each rank keeps within its budget, less the share `spare` of it.
  bool Fits(const Plan& plan, double spare = 0) const {
    return std::ranges::equal(
        plan.ranks, request_.budgets, [&](const RankMemory& rank, int64_t budget) {
          return static_cast<double>(rank.total()) <= (1 - spare) * static_cast<double>(budget);
        });
  }

  Plan With(Sharding sharding, int64_t tokens, int64_t recomputed_blocks) const {
    Plan plan{.base_dtype = base_.dtype(),
              .activation_dtype = ActivationDType(request_),
              .sharding = sharding,
              .shares = std::vector<int64_t>(ranks_, 1),
              .micro_batch_tokens = tokens,
              .recomputed_blocks = static_cast<int>(recomputed_blocks)};
    RankMemory memory = MemoryBesideBase(request_, base_, plan);
    memory.base = ShardBytes(base_, std::array<int64_t, 1>{1}).front();
    plan.ranks.assign(ranks_, memory);

    plan.ranks[0].adapters += CheckpointCopyBytes(request_);
    if (!plan.sharded()) return plan;

    Shard(plan);
    // Equal shards gather fastest, so budgets that are nearly equal keep them while they fit.
    const auto [least, most] = std::ranges::minmax(request_.budgets);
    if (least == most || (Fits(plan) && most - least < least / 10)) return plan;
    const auto fixed = [&](const RankMemory& rank) { return rank.total() - rank.base; };
    const auto most_room =
        static_cast<double>(std::max<int64_t>(1, most - fixed(plan.ranks.back())));
    for (int64_t rank = 0; rank < ranks_; ++rank) {
      const auto room = static_cast<double>(
          std::max<int64_t>(0, request_.budgets[rank] - fixed(plan.ranks[rank])));
      plan.shares[rank] = std::max<int64_t>(1, static_cast<int64_t>(4096 * room / most_room));
    }
    Shard(plan);
    return plan;
  }

  void Shard(Plan& plan) const {
    const std::vector<int64_t> shards = ShardBytes(base_, plan.shares);
    const int64_t buffers = 2 * GatherBufferBytes(base_, plan.shares);
    for (int64_t rank = 0; rank < ranks_; ++rank) {
      plan.ranks[rank].base = shards[rank];
      plan.ranks[rank].gather_buffers = buffers;
    }
  }

  const PlanRequest& request_;
  int64_t ranks_;
  BaseLayout base_;
};

// Each change that would make the job fit by itself, found by planning it.
std::vector<std::string> Cures(const PlanRequest& request) {
  std::vector<std::string> cures;
  const auto offer = [&](const auto& change, std::string cure) {
    PlanRequest changed = request;
    change(changed);
    const bool fits = CanFit(changed);
    if (fits) cures.push_back(std::move(cure));
    return fits;
  };
  if (request.sharding == Sharding::kReplicate) {
    offer([](PlanRequest& r) { r.sharding = Sharding::kFullShard; },
          "resources.sharding: full_shard");
  }
  if (BaseDType(request) == DType::kF32) {
    offer([](PlanRequest& r) { r.dtype = DType::kBf16; }, "model.dtype: bf16");
  }
  if (request.reference_ops) {
    offer([](PlanRequest& r) { r.reference_ops = false; }, "train.kernels: auto");
  }
  for (auto length = static_cast<int64_t>(std::bit_floor<uint64_t>(request.data.longest_row - 1));
       length >= 64; length /= 2) {
    const auto shorten = [&](PlanRequest& r) { r.data.longest_row = length; };
    if (offer(shorten, absl::StrCat("data.max_length: ", length, " and data.overlong: truncate")))
      break;
  }
  for (int64_t r = request.lora.r / 2; r >= 4; r /= 2) {
    if (offer([&](PlanRequest& changed) { changed.lora.r = r; }, absl::StrCat("lora.r: ", r)))
      break;
  }
  for (size_t ranks = request.budgets.size() + 1; ranks <= 64;
       ranks += ranks < 8 ? 1 : 8 - ranks % 8) {
    const auto grow = [&](PlanRequest& r) {
      r.budgets.resize(ranks, std::ranges::min(request.budgets));
    };
    if (offer(grow, absl::StrCat("resources.ranks: ", ranks, ", if each gets as much"))) break;
  }
  return cures;
}

absl::Status Refusal(const PlanRequest& request, const Plan& smallest) {
  size_t rank = 0;
  while (rank + 1 < request.budgets.size() &&
         smallest.ranks[rank].total() <= request.budgets[rank]) {
    ++rank;
  }
  const RankMemory& needs = smallest.ranks[rank];
  std::vector<std::string> cures = Cures(request);
  PlanRequest equal = request;
  std::ranges::fill(equal.budgets, 1);
  // The margin covers the rounding of the figure as it is printed.
  cures.push_back(absl::StrCat(FormatBytes(Planner(equal).Smallest().ranks[0].total() + 8 * kMiB),
                               " for each rank (resources.memory_limit, or a larger device)"));
  return BadInput("the job does not fit: rank ", rank, " needs ", FormatBytes(needs.total()),
                  " and has ", FormatBytes(request.budgets[rank]), ". That is ",
                  FormatBytes(needs.base + needs.gather_buffers), " for the base, ",
                  FormatBytes(needs.adapters), " for the adapters, ",
                  FormatBytes(needs.activations), " for the longest row (",
                  request.data.longest_row, " tokens) and ", FormatBytes(needs.runtime),
                  " for the runtime. It would fit with ", absl::StrJoin(cures, ", or with "));
}

}  // namespace

// A CPU widens bf16 weights exactly, so `auto` there keeps what the checkpoint has.
DType BaseDType(const PlanRequest& request) {
  const bool narrow =
      request.device == DeviceKind::kCuda || request.model.stored_dtype == DType::kBf16;
  return request.dtype.value_or(narrow ? DType::kBf16 : DType::kF32);
}

DType ActivationDType(const PlanRequest& request) {
  return request.device == DeviceKind::kCpu ? DType::kF32 : BaseDType(request);
}

bool HoldSameBase(const Plan& one, const Plan& other) {
  const auto holding = [](const Plan& plan) {
    return std::tuple(plan.base_dtype, plan.quantization, plan.offloads_base, plan.nodes,
                      plan.sharded() ? plan.shares : std::vector<int64_t>());
  };
  return holding(one) == holding(other);
}

bool CanFit(const PlanRequest& request) { return Planner(request).Best().has_value(); }

absl::StatusOr<Plan> MakePlan(const PlanRequest& request) {
  if (request.budgets.empty()) return BadInput("a job needs at least one rank");
  const Planner planner(request);
  std::optional<Plan> plan = planner.Best();
  if (!plan) return Refusal(request, planner.Smallest());
  planner.AddEstimates(*plan);
  return *std::move(plan);
}

double ExpectedEfficiency(const Plan& plan, double flops_per_second, double bytes_per_second) {
  const double alone = plan.flops_per_step / flops_per_second;
  const double computing = alone / static_cast<double>(plan.busy_ranks);
  const double moving = static_cast<double>(plan.bytes_moved_per_step) / bytes_per_second;
  // Gathers run beside the arithmetic. The sum of gradients, all that a replica moves, follows it.
  const double step = plan.sharded() ? std::max(computing, moving) : computing + moving;
  return alone / step / static_cast<double>(plan.ranks.size());
}

}  // namespace traind
