#ifndef TRAIND_WORKER_PLAN_FOOTPRINT_H_
#define TRAIND_WORKER_PLAN_FOOTPRINT_H_

#include <cstdint>
#include <vector>

#include "worker/plan/base_layout.h"
#include "worker/plan/plan.h"

// What a plan's choices cost.
namespace traind {

// The same on every rank: all but the base and the gather buffers.
RankMemory MemoryBesideBase(const PlanRequest& request, const BaseLayout& base, const Plan& plan);

// Rank 0's copy of the adapters and their two moments, from which checkpoints are written. It lies
// on the host, so it is no part of a GPU's budget.
int64_t CheckpointCopyBytes(const PlanRequest& request);

// The bytes that each rank holds of a base split by `shares`. One share is the whole base.

std::vector<int64_t> ShardBytes(const BaseLayout& base, std::span<const int64_t> shares);
// The size of each of the two buffers that units are gathered into.
int64_t GatherBufferBytes(const BaseLayout& base, std::span<const int64_t> shares);

// Arithmetic for a token of a row of `length`, in the blocks and in the head.
double BlockFlopsPerToken(const ModelConfig& model, int64_t length);
double HeadFlopsPerToken(const ModelConfig& model);

}  // namespace traind

#endif  // TRAIND_WORKER_PLAN_FOOTPRINT_H_
