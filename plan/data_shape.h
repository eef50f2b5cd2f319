#ifndef TRAIND_PLAN_DATA_SHAPE_H_
#define TRAIND_PLAN_DATA_SHAPE_H_

#include <algorithm>
#include <cstdint>

#include "plan/batch_order.h"
#include "plan/objective.h"
#include "plan/token_file.h"

namespace traind {

// What the planner needs to know of the data. A pair counts as one row, with the tokens that its
// two answers put through the model.
struct DataShape {
  // The longest sequence of the training and evaluation rows together.
  int64_t longest_row = 0;
  int64_t largest_step_tokens = 0;
  int64_t mean_step_tokens = 0;
  int64_t rows_per_step = 0;
  int64_t rows = 0;
  // In the first few steps: the most tokens that a row shares with another, on average over a step,
  // and the most that a step has once those are counted once.
  int64_t shared_prefix = 0;
  int64_t largest_step_distinct_tokens = 0;
  // Of the training and evaluation rows together.
  int64_t longest_pair = 0;

  // A pair's loss needs both of its answers, so they are in one micro-batch.
  int64_t smallest_batch() const { return std::max(longest_row, longest_pair); }
};

// What decides the sequences that a job's rows become.
struct RowRules {
  RowKind kind = RowKind::kAnswer;
  bool share_prefixes = false;
  // As SortByPrefix takes it.
  int64_t short_length = 0;
  // Where KTO's mismatched rows are cut.
  int64_t max_length = 0;
};

// `eval` may be null.
absl::StatusOr<DataShape> MeasureData(const TokenFile& train, const TokenFile* eval,
                                      const BatchOptions& batches, int64_t total_steps,
                                      const RowRules& rules = {});

}  // namespace traind

#endif  // TRAIND_PLAN_DATA_SHAPE_H_
