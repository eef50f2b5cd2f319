#include "plan/plan.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <numeric>
#include <tuple>

#include "absl/strings/str_join.h"
#include "common/status_macros.h"
#include "plan/footprint.h"
#include "plan/held_base.h"
#include "plan/planner.h"

namespace traind {
namespace {

// The part of a step's tokens that is still computed in micro-batches of `capacity`, each of which
// repeats the shared prefix.
double ComputedShare(const PlanRequest& request, int64_t capacity) {
  const DataShape& data = request.data;
  if (!SharesPrefixes(request) || data.shared_prefix == 0) return 1;
  const int64_t rest = data.largest_step_distinct_tokens - data.shared_prefix;
  const int64_t batches =
      std::max(std::ssize(request.budgets),
               CeilDiv(rest, std::max<int64_t>(1, capacity - data.shared_prefix)));
  const int64_t computed = rest + std::min(batches, data.rows_per_step) * data.shared_prefix;
  return std::min(1.0,
                  static_cast<double>(computed) / static_cast<double>(data.largest_step_tokens));
}

// Gives the tokens that a step of mean size computes, and says why if they could be far fewer.
int64_t EstimateSharing(const PlanRequest& request, Plan& plan) {
  const bool drops = request.lora.dropout > 0;
  const double share = drops ? 1 : ComputedShare(request, plan.micro_batch_tokens);
  const double least = ComputedShare(request, request.data.largest_step_tokens);
  if (share > 2 * least) {
    plan.warnings.push_back(absl::StrFormat(
        "the rows share a prefix of about %d tokens, but a step computes %.1f times the tokens "
        "that "
        "it needs to, since %s",
        request.data.shared_prefix, share / least,
        drops
            ? "rows are not shared under dropout: set lora.dropout to 0"
            : "a micro-batch has room for few rows beside it: more memory for each rank may help"));
  }
  return std::llround(share * static_cast<double>(request.data.mean_step_tokens));
}

// What one rank receives in a step of mean size, and how much of that comes from other nodes.
void EstimateTraffic(const PlanRequest& request, const StageList& stages, int64_t tokens,
                     Plan& plan) {
  const int64_t ranks = std::ssize(request.budgets);
  const int64_t local =
      request.nodes.empty() ? ranks : std::ranges::count(request.nodes, request.nodes[0]);
  const auto receive = [&](int64_t bytes, int64_t among) {
    plan.bytes_moved_per_step += bytes / among * (among - 1);
    plan.bytes_between_nodes_per_step += bytes / among * (among - local);
  };
  const LoraConfig* trained = request.forward_only ? nullptr : &request.lora;
  if (trained != nullptr) receive(2 * 4 * LayOutAdapters(request.model, *trained).elements, ranks);
  if (!plan.sharded()) return;
  const HeldBase held(request.model, stages.base, plan.quantization);
  int64_t pass = 0;
  for (const int unit :
       GatherOrder(stages, VisitsOfPass(stages, trained, plan.recomputed_blocks))) {
    pass += held.units()[unit].bytes;
  }
  receive(pass * CeilDiv(tokens, ranks * plan.micro_batch_tokens),
          plan.sharding == Sharding::kHybrid ? local : ranks);
}

void EstimateArithmetic(const PlanRequest& request, const StageList& stages, int64_t tokens,
                        Plan& plan) {
  const DataShape& data = request.data;
  const int64_t ranks = std::ssize(request.budgets);
  const int64_t mean_row = data.mean_step_tokens / std::max<int64_t>(1, data.rows_per_step);
  // Each direction is half of the arithmetic.
  const double passes = request.forward_only ? 0.5 : 1;
  const double repeated =
      request.forward_only ? 0 : 0.5 * plan.recomputed_blocks / request.model.num_layers();
  plan.flops_per_step = passes * static_cast<double>(tokens) *
                        (stages.FlopsPerToken(mean_row) * (1 + repeated) + stages.FlopsPerTarget());
  plan.busy_ranks = std::clamp<int64_t>(data.rows_per_step, 1, ranks);
  if (plan.busy_ranks < ranks) {
    plan.warnings.push_back(absl::StrCat(
        "a step has ", data.rows_per_step, " rows for ", ranks, " ranks, which leaves ",
        ranks - data.rows_per_step, " idle: raise train.global_batch_size or use fewer ranks"));
  }
}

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
  if (request.sharding && request.sharding != Sharding::kFullShard) {
    offer([](PlanRequest& r) { r.sharding = Sharding::kFullShard; },
          "resources.sharding: full_shard");
  }
  if (BaseDType(request) == DType::kF32) {
    offer([](PlanRequest& r) { r.dtype = DType::kBf16; }, "model.dtype: bf16");
  }
  if (ShrinksAsNf4(BaseQuantization(request))) {
    offer([](PlanRequest& r) { r.quantization = Quantization::kNf4; }, "model.quantization: nf4");
  }
  if (request.offload != Offload::kAuto) {
    offer([](PlanRequest& r) { r.offload = Offload::kAuto; }, "resources.offload: auto");
  }
  if (request.share_prefixes) {
    offer([](PlanRequest& r) { r.share_prefixes = false; }, "train.share_prefixes: false");
  }
  if (request.reference_ops) {
    offer([](PlanRequest& r) { r.reference_ops = false; }, "train.kernels: auto");
  }
  if (request.sample_positions > request.data.longest_row) {
    offer([](PlanRequest& r) { r.sample_positions = r.data.longest_row; },
          request.forward_only
              ? "a smaller --max-new-tokens"
              : "shorter train.sample_prompts or a smaller train.sample_max_tokens");
  }
  for (auto length = static_cast<int64_t>(std::bit_floor<uint64_t>(request.data.longest_row - 1));
       length >= 64; length /= 2) {
    const auto shorten = [&](PlanRequest& r) {
      r.data.longest_row = length;
      r.data.longest_pair = std::min(r.data.longest_pair, 2 * length);
    };
    if (offer(shorten, absl::StrCat("data.max_length: ", length, " and data.overlong: truncate")))
      break;
  }
  for (int64_t r = request.lora.r / 2; r >= 4; r /= 2) {
    const auto lower = [&](PlanRequest& changed) {
      for (auto& [id, own] : changed.lora.own_ranks) own.r = CeilDiv(own.r * r, request.lora.r);
      changed.lora.r = r;
    };
    if (offer(lower, absl::StrCat("lora.r: ", r))) break;
  }
  std::vector<ModuleId> without_experts = request.lora.targets;
  if (std::erase_if(without_experts, [](ModuleId id) { return IsStack(id.module); }) > 0 &&
      !without_experts.empty()) {
    offer([&](PlanRequest& r) { r.lora.targets = without_experts; },
          "lora.include_experts: false (and no experts in lora.target_modules)");
  }
  for (size_t ranks = request.budgets.size() + 1; ranks <= 64;
       ranks += ranks < 8 ? 1 : 8 - ranks % 8) {
    const auto grow = [&](PlanRequest& r) {
      r.budgets.resize(ranks, std::ranges::min(request.budgets));
      if (!r.nodes.empty()) r.nodes.resize(ranks, request.nodes.back());
    };
    if (offer(grow, absl::StrCat("resources.ranks: ", ranks, ", if each gets as much"))) break;
  }
  return cures;
}

absl::Status Refusal(const PlanRequest& request, const StageList& stages) {
  const Plan smallest = SmallestPlan(request, stages);
  size_t rank = 0;
  while (rank + 1 < request.budgets.size() &&
         smallest.ranks[rank].total() <= request.budgets[rank]) {
    ++rank;
  }
  const RankMemory& needs = smallest.ranks[rank];
  PlanRequest unsampled = request;
  unsampled.sample_positions = 0;
  const std::string longest =
      MemoryBesideBase(unsampled, stages, smallest).activations <
              MemoryBesideBase(request, stages, smallest).activations
          ? absl::StrCat("a prompt with its answer (", request.sample_positions, " tokens)")
          : absl::StrCat("the longest row (", request.data.longest_row, " tokens)");
  std::vector<std::string> cures = Cures(request);
  PlanRequest equal = request;
  std::ranges::fill(equal.budgets, 1);
  // The margin covers the rounding of the figure as it is printed.
  cures.push_back(absl::StrCat(FormatBytes(SmallestPlan(equal, stages).ranks[0].total() + 8 * kMiB),
                               " free for each rank (resources.memory_limit, or a larger device)"));
  return BadInput("the job does not fit: rank ", rank, " needs ", FormatBytes(needs.total()),
                  " and has ", FormatBytes(request.budgets[rank]), ". That is ",
                  FormatBytes(needs.base + needs.gather_buffers), " for the base, ",
                  FormatBytes(needs.adapters), " for the adapters, ",
                  FormatBytes(needs.activations), " for ", longest, " and ",
                  FormatBytes(needs.runtime), " for the runtime. It would fit with ",
                  absl::StrJoin(cures, ", or with "));
}

// The ranks' shares in lowest terms, since only their ratios within a copy of the base decide a
// shard.
std::vector<int64_t> ProportionsOfCopies(const Plan& plan) {
  if (!plan.sharded()) return {};
  std::vector<int64_t> shares = plan.shares;
  for (const std::vector<int>& copy : CopiesOfBase(plan)) {
    int64_t divisor = 0;
    for (const int rank : copy) divisor = std::gcd(divisor, shares[rank]);
    for (const int rank : copy) shares[rank] /= divisor;
  }
  return shares;
}

}  // namespace

// A CPU widens bf16 weights exactly, so `auto` there keeps what the checkpoint has.
DType BaseDType(const PlanRequest& request) {
  const bool narrow =
      request.device == DeviceKind::kCuda || request.model.stored_dtype == DType::kBf16;
  return request.dtype.value_or(narrow ? DType::kBf16 : DType::kF32);
}

Quantization BaseQuantization(const PlanRequest& request) {
  return HeldQuantization(request.model.stored_quantization, request.quantization);
}

DType ActivationDType(const PlanRequest& request) {
  return request.device == DeviceKind::kCpu ? DType::kF32 : BaseDType(request);
}

bool HoldSameBase(const Plan& one, const Plan& other) {
  const auto holding = [](const Plan& plan) {
    return std::tuple(plan.base_dtype, plan.quantization, plan.offloads_base, plan.nodes,
                      ProportionsOfCopies(plan));
  };
  return holding(one) == holding(other);
}

bool CanFit(const PlanRequest& request) {
  return FastestPlan(request, DeclareStages(request, BaseDType(request))).has_value();
}

absl::StatusOr<Plan> MakePlan(const PlanRequest& request) {
  if (request.budgets.empty()) return BadInput("a job needs at least one rank");
  if (!request.nodes.empty() && request.nodes.size() != request.budgets.size()) {
    return BadInput("a job has ", request.budgets.size(), " ranks, but nodes for ",
                    request.nodes.size());
  }
  const StageList stages = DeclareStages(request, BaseDType(request));
  std::optional<Plan> plan = FastestPlan(request, stages);
  if (!plan) return Refusal(request, stages);
  GiveRoomToSampling(request, stages, *plan);
  const int64_t tokens = EstimateSharing(request, *plan);
  EstimateArithmetic(request, stages, tokens, *plan);
  EstimateTraffic(request, stages, tokens, *plan);
  if (IsNf4(request.quantization) && !IsNf4(plan->quantization)) {
    plan->warnings.push_back(
        absl::StrCat("model.quantization is nf4, but the model has 4 bits already, and is held in ",
                     NameOf(plan->quantization), " as it is stored: remove the key"));
  }
  return *std::move(plan);
}

double ExpectedEfficiency(const Plan& plan, double flops_per_second, double bytes_per_second) {
  const double alone = plan.flops_per_step / flops_per_second;
  const double computing = alone / static_cast<double>(plan.busy_ranks);
  // The link that matters to a hybrid plan is the one between its nodes.
  const bool hybrid = plan.sharding == Sharding::kHybrid && plan.bytes_between_nodes_per_step > 0;
  const double moving =
      static_cast<double>(hybrid ? plan.bytes_between_nodes_per_step : plan.bytes_moved_per_step) /
      bytes_per_second;
  // Gathers run beside the arithmetic. The sum of gradients, all that a replica moves, follows it.
  const double step = plan.sharded() && !hybrid ? std::max(computing, moving) : computing + moving;
  return alone / step / static_cast<double>(plan.ranks.size());
}

}  // namespace traind
