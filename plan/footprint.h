#ifndef TRAIND_PLAN_FOOTPRINT_H_
#define TRAIND_PLAN_FOOTPRINT_H_

#include <cstdint>
#include <vector>

#include "plan/plan.h"
#include "plan/stages/stage_list.h"

// What a plan's choices cost.
namespace traind {

// The adapters' values and gradients, with any optimizer's state.
int64_t AdapterBytes(const PlanRequest& request, const Plan& plan);

// The same on every rank: all but the base and the gather buffers.
RankMemory MemoryBesideBase(const PlanRequest& request, const StageList& stages, const Plan& plan);

// Sets `sampling_bytes`. Where memory is left over, it grows for more samples at once.
void GiveRoomToSampling(const PlanRequest& request, const StageList& stages, Plan& plan);

// The part of MemoryBesideBase which a GPU's rank has taken once it has joined the others.
int64_t GpuStartBytes(const PlanRequest& request, const Plan& plan);

// Rank 0's copy of the adapters and their optimizer's state, from which checkpoints are written. It
// lies on the host, so it is no part of a GPU's budget.
int64_t CheckpointCopyBytes(const PlanRequest& request);

// All that a GPU's rank needs of its host's memory, with what it offloads.
int64_t HostBytesOfGpuRank(const PlanRequest& request, const Plan& plan, int rank);

}  // namespace traind

#endif  // TRAIND_PLAN_FOOTPRINT_H_
