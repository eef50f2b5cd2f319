#ifndef TRAIND_ENGINE_STAGES_CACHED_BATCH_H_
#define TRAIND_ENGINE_STAGES_CACHED_BATCH_H_

#include <cstdint>
#include <vector>

#include "engine/ops/sampling.h"
#include "engine/stages/batch.h"

namespace traind::engine {

// One pass of the sampler: spans that each go on from a sequence in the cache.
struct CachedBatch {
  // Of a row of each paged buffer, or of each per-sequence one.
  struct RowCopy {
    int32_t from, to;
  };

  // It has no parents. Each token that a draw follows has a label, whose value is not used.
  Batch batch;
  std::vector<CachedSpan> spans;
  std::vector<int32_t> pages;
  std::vector<Draw> draws;
  // These are made in order, before the pass.
  std::vector<RowCopy> page_copies, state_copies;
};

// What the ops of sampling read of it. The host's copy must outlive this.
struct DeviceCachedBatch {
  // Makes the batch's copies too.
  DeviceCachedBatch(const CachedBatch& host, const StageList& stages, const Workspace& space,
                    Device& device);

  CachedSpans spans;
  std::span<const Draw> host_draws;
  const Draw* draws = nullptr;
};

}  // namespace traind::engine

#endif  // TRAIND_ENGINE_STAGES_CACHED_BATCH_H_
