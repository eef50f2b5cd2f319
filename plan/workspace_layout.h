#ifndef TRAIND_PLAN_WORKSPACE_LAYOUT_H_
#define TRAIND_PLAN_WORKSPACE_LAYOUT_H_

#include <cstdint>
#include <vector>

#include "plan/stages/stage_list.h"

// Every buffer that a pass uses. The planner measures this layout and the engine allocates it, so
// the two cannot disagree.

namespace traind {

// A matrix at a byte offset. One that a job does not need has no columns, or no rows.
struct Region {
  int64_t offset = 0;
  DType dtype = DType::kF32;
  int64_t rows = 0;
  int64_t cols = 0;
  int64_t row_stride = 0;

  int64_t bytes() const { return rows * row_stride * SizeOf(dtype); }
};

struct WorkspaceLayout {
  // For each of the stages' buffers, and of their RoPEs. Where long rows have frequencies of their
  // own, their positions follow the short rows' in the table.
  std::vector<Region> buffers, rope_tables;
  // kIndexRows rows of 32-bit values, which describe a batch.
  Region indices;
  // The same for recurrent stages, where there are such.
  Region chunk_table;
  // While sampling: the spans, their pages and their draws; and each draw's whole logits.
  Region sampling_table, logits;
  int64_t bytes = 0;
};

inline constexpr int64_t kIndexRows = 9;
// Of the sampling table, for a sequence's span and its draw.
inline constexpr int64_t kWordsPerSlot = 11;

// This many layers, from the first on, keep their input on the host. On the device those inputs
// take turns in two regions.
inline int OffloadedLayers(const Plan& plan) {
  return plan.offloads_activations ? plan.recomputed_blocks : 0;
}

// How far the RoPE tables reach.
inline int64_t LongestRow(const PlanRequest& request, const Plan& plan) {
  return plan.cache.longest > 0 ? plan.cache.longest : request.data.longest_row;
}

WorkspaceLayout LayOutWorkspace(const StageList& list, const PlanRequest& request,
                                const Plan& plan);

}  // namespace traind

#endif  // TRAIND_PLAN_WORKSPACE_LAYOUT_H_
