#include "engine/core/batching.h"

#include <algorithm>
#include <iterator>
#include <numeric>

#include "engine/device/catch_errors.h"
#include "plan/packing.h"

namespace traind::engine {
namespace {

// The least part of its tokens that sharing must save. Attention over a forest costs a CPU a little
// more, and a GPU its cuDNN. Short rows would lose their graphs too, and so wait for launches.
double LeastSaving(const Engine& engine) {
  if (engine.request().device == DeviceKind::kCpu) return 0.02;
  return engine.plan().uses_graphs && engine.request().data.longest_row < kLongRow ? 0.3 : 0.1;
}

int64_t Total(std::span<const int32_t> counts) {
  return std::accumulate(counts.begin(), counts.end(), int64_t{0});
}

// Packs groups of rows. A group's place in the order of prefixes is that of its first row.
class RowDivider {
 public:
  RowDivider(const Engine& engine, std::span<const Example> rows, std::span<const int32_t> adapters,
             int group, bool may_share)
      : engine_(engine),
        rows_(rows),
        adapters_(adapters),
        group_(group),
        may_share_(may_share),
        places_(rows.size() / group) {
    for (const Example& row : rows) {
      Require(std::ssize(row.ids) <= engine.request().data.longest_row,
              "a row is longer than the plan allows for");
    }
    for (int64_t index = 0; index < std::ssize(places_); ++index) {
      costs_.push_back(CostOfGroup(index));
      Require(costs_.back().tokens <= engine.plan().micro_batch_tokens,
              "a pair is larger than the plan allows for");
      sorted_.push_back(index * group);
    }
    if (!may_share) return;
    shared_ = Sort(sorted_);
    if (!SavesEnough(sorted_, shared_)) shared_.clear();
    for (int64_t place = 0; int64_t& first_row : sorted_) places_[first_row /= group] = place++;
  }

  // Rows that begin alike stay together, unless balance is worth more than what they would share.
  Packing Pack() const {
    const Plan& plan = engine_.plan();
    const int ranks = engine_.backend().ranks.size();
    const Packing balanced = PackRows(costs_, ranks, plan.micro_batch_tokens);
    if (shared_.empty()) return balanced;
    std::vector<RowCost> whole, spared;
    for (const int64_t row : sorted_) whole.push_back(costs_[row]);
    for (const int32_t tokens : shared_) spared.push_back(CostOf(tokens));
    Packing runs = PackRuns(whole, spared, ranks, plan.micro_batch_tokens);
    for (std::vector<MicroBatchRows>& of_rank : runs) {
      for (MicroBatchRows& members : of_rank) {
        for (int64_t& place : members) place = sorted_[place];
      }
    }
    // Each round moves the whole base again, where it moves.
    if ((plan.sharded() || plan.offloads_base) && runs[0].size() > balanced[0].size())
      return balanced;
    return TimeOf(runs) < TimeOf(balanced) ? runs : balanced;
  }

  // Turns a micro-batch's groups into its rows, in order, and gives what each is to share with the
  // one before.
  std::vector<int32_t> Share(MicroBatchRows& members) const {
    if (!shared_.empty()) std::ranges::sort(members, {}, [&](int64_t at) { return places_[at]; });
    members = RowsOf(members);
    const std::vector<int32_t> none(members.size());
    if (!may_share_ || (shared_.empty() && group_ == 1)) return none;
    const std::vector<int32_t> shared = Sort(members);
    const bool must = Tokens(members) > engine_.plan().micro_batch_tokens;
    return must || SavesEnough(members, shared) ? shared : none;
  }

  int32_t AdapterOf(int64_t row) const { return adapters_.empty() ? 0 : adapters_[row]; }
  void SortByAdapter(MicroBatchRows& members) const {
    std::ranges::stable_sort(members, {}, [&](int64_t row) { return AdapterOf(row); });
  }

 private:
  MicroBatchRows RowsOf(const MicroBatchRows& groups) const {
    MicroBatchRows rows;
    for (const int64_t index : groups) {
      for (int member = 0; member < group_; ++member) rows.push_back(index * group_ + member);
    }
    return rows;
  }

  // By adapter, and then by prefix.
  std::vector<int32_t> Sort(MicroBatchRows& members) const {
    const int64_t short_length = engine_.request().model.ropes.front().short_length;
    SortByAdapter(members);
    std::vector<int32_t> shared;
    for (auto first = members.begin(); first != members.end();) {
      const auto differs = [&](int64_t row) { return AdapterOf(row) != AdapterOf(*first); };
      MicroBatchRows own(first, std::find_if(first, members.end(), differs));
      std::ranges::copy(SortByPrefix(rows_, short_length, own), std::back_inserter(shared));
      first = std::ranges::copy(own, first).out;
    }
    return shared;
  }

  RowCost CostOfRow(int64_t row) const {
    RowCost cost = CostOf(std::ssize(rows_[row].ids));
    cost.cost += static_cast<double>(rows_[row].CountTrained()) * engine_.stages().FlopsPerTarget();
    return cost;
  }

  RowCost CostOfGroup(int64_t index) const {
    MicroBatchRows members = RowsOf({index});
    const RowCost spared = CostOf(may_share_ ? Total(Sort(members)) : 0);
    RowCost sum{-spared.tokens, -spared.cost};
    for (const int64_t row : members) {
      const RowCost own = CostOfRow(row);
      sum = {sum.tokens + own.tokens, sum.cost + own.cost};
    }
    return sum;
  }

  RowCost CostOf(int64_t tokens) const {
    return {tokens, static_cast<double>(tokens) * engine_.stages().FlopsPerToken(tokens)};
  }

  int64_t Tokens(const MicroBatchRows& members) const {
    int64_t tokens = 0;
    for (const int64_t row : members) tokens += FedTokens(rows_[row]);
    return tokens;
  }

  bool SavesEnough(const MicroBatchRows& members, std::span<const int32_t> shared) const {
    return static_cast<double>(Total(shared)) >
           LeastSaving(engine_) * static_cast<double>(Tokens(members));
  }

  // In arithmetic, with prefixes shared. A round lasts as long as its dearest batch.
  double TimeOf(Packing packing) const {
    std::vector<double> rounds(packing[0].size());
    for (std::vector<MicroBatchRows>& of_rank : packing) {
      for (size_t round = 0; round < rounds.size(); ++round) {
        const std::vector<int32_t> shared = Share(of_rank[round]);
        double cost = 0;
        for (const int64_t row : of_rank[round]) cost += CostOfRow(row).cost;
        for (const int32_t tokens : shared) cost -= CostOf(tokens).cost;
        rounds[round] = std::max(rounds[round], cost);
      }
    }
    return std::accumulate(rounds.begin(), rounds.end(), 0.0);
  }

  const Engine& engine_;
  std::span<const Example> rows_;
  std::span<const int32_t> adapters_;
  int group_;
  bool may_share_;
  std::vector<RowCost> costs_;
  // The groups by their prefixes, and each group's place in that order.
  MicroBatchRows sorted_, places_;
  // For each place, as SortByPrefix gives it. Empty where groups are not to share with each other.
  std::vector<int32_t> shared_;
};

}  // namespace

RankBatches DivideRows(const Engine& engine, std::span<const Example> rows,
                       std::span<const uint64_t> dropout_keys, int group,
                       std::span<const int32_t> adapters) {
  const PlanRequest& request = engine.request();
  RankBatches divided;
  for (const Example& row : rows) {
    divided.tokens += std::ssize(row.ids);
    divided.computed_tokens += FedTokens(row);
    divided.targets += row.CountTrained();
  }

  const RowDivider divider(engine, rows, adapters, group,
                           SharesPrefixes(request) && dropout_keys.empty());
  Packing packing = divider.Pack();
  for (int rank = 0; rank < std::ssize(packing); ++rank) {
    for (MicroBatchRows& members : packing[rank]) {
      const std::vector<int32_t> shared = divider.Share(members);
      divided.computed_tokens -= Total(shared);
      if (rank != engine.backend().ranks.rank()) continue;
      // cuDNN takes long rows from the front.
      if (request.device == DeviceKind::kCuda && Total(shared) == 0) {
        std::ranges::stable_partition(
            members, [&](int64_t row) { return FedTokens(rows[row]) >= kLongRow; });
      }
      divider.SortByAdapter(members);
      Batch& batch = divided.batches.emplace_back();
      for (size_t i = 0; const int64_t row : members) {
        batch.UseAdapter(divider.AdapterOf(row));
        batch.Add(rows[row], row, dropout_keys.empty() ? 0 : dropout_keys[row], shared[i++]);
      }
    }
  }
  return divided;
}

}  // namespace traind::engine
