#include "plan/data_shape.h"

#include <algorithm>
#include <numeric>

#include "common/status_macros.h"
#include "plan/mismatched_rows.h"
#include "plan/shared_prefixes.h"

namespace traind {
namespace {

// Sharing is found by reading rows, so it is measured only in the steps that begin within these.
constexpr int64_t kTokensMeasuredForSharing = 1'000'000;

absl::Status MeasureSharing(const TokenFile& train, std::span<const int64_t> step, int64_t tokens,
                            DataShape& shape) {
  ASSIGN_OR_RETURN(const std::vector<Example> rows, train.Read(step));
  std::vector<int64_t> members(rows.size());
  std::iota(members.begin(), members.end(), 0);
  const std::vector<int32_t> shared = SortByPrefix(rows, /*short_length=*/0, members);
  const int64_t saved = std::accumulate(shared.begin(), shared.end(), int64_t{0});
  shape.shared_prefix =
      std::max(shape.shared_prefix, saved / std::max<int64_t>(1, std::ssize(rows) - 1));
  shape.largest_step_distinct_tokens = std::max(shape.largest_step_distinct_tokens, tokens - saved);
  return absl::OkStatus();
}

int64_t TokensOfPair(const Example& pair, const RowRules& rules) {
  const Example both[] = {{pair.ids, pair.labels}, pair.Rejected()};
  std::vector<int64_t> members = {0, 1};
  return std::ssize(pair.ids) + std::ssize(pair.rejected_ids) -
         (rules.share_prefixes ? SortByPrefix(both, rules.short_length, members)[1] : 0);
}

// Gives each row's tokens.
absl::StatusOr<std::vector<int32_t>> MeasureRows(const TokenFile& file, const BatchOptions& batches,
                                                 const RowRules& rules, DataShape& shape) {
  const std::vector<int64_t> partners =
      PartnersOf(rules.kind == RowKind::kLabelled ? file.size() : 0, batches);
  std::vector<int32_t> tokens;
  for (int64_t row = 0; row < file.size(); ++row, ++shape.rows) {
    tokens.push_back(static_cast<int32_t>(file.length(row)));
    shape.longest_row = std::max(shape.longest_row, file.length(row));
    if (rules.kind == RowKind::kAnswer) continue;
    ASSIGN_OR_RETURN(const Example own, file.Read(row));
    Example other = own.Rejected();
    if (rules.kind == RowKind::kPair) {
      tokens.back() = static_cast<int32_t>(TokensOfPair(own, rules));
      shape.longest_pair = std::max<int64_t>(shape.longest_pair, tokens.back());
    } else {
      ASSIGN_OR_RETURN(other, Mismatch(file, partners, row, rules.max_length));
    }
    shape.longest_row = std::max(shape.longest_row, std::ssize(other.ids));
  }
  return tokens;
}

}  // namespace

absl::StatusOr<DataShape> MeasureData(const TokenFile& train, const TokenFile* eval,
                                      const BatchOptions& batches, int64_t total_steps,
                                      const RowRules& rules) {
  DataShape shape;
  ASSIGN_OR_RETURN(const std::vector<int32_t> lengths, MeasureRows(train, batches, rules, shape));
  if (eval != nullptr) RETURN_IF_ERROR(MeasureRows(*eval, batches, rules, shape).status());
  // A later step that is larger only takes one more micro-batch, so one epoch is enough to look at.
  BatchOrder order(train.size(), batches);
  const int64_t steps = std::clamp<int64_t>(total_steps, 1, order.steps_per_epoch());
  int64_t all_tokens = 0;
  for (int64_t step = 1; step <= steps; ++step) {
    int64_t tokens = 0;
    const std::vector<int64_t> rows = order.ExamplesOf(step);
    for (const int64_t row : rows) tokens += lengths[row];
    if (all_tokens < kTokensMeasuredForSharing) {
      RETURN_IF_ERROR(MeasureSharing(train, rows, tokens, shape));
    }
    shape.largest_step_tokens = std::max(shape.largest_step_tokens, tokens);
    all_tokens += tokens;
  }
  shape.mean_step_tokens = all_tokens / steps;
  shape.rows_per_step = std::min(batches.global_batch_size, train.size());
  return shape;
}

}  // namespace traind
