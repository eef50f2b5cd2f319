#ifndef TRAIND_PLAN_SAMPLING_PLAN_H_
#define TRAIND_PLAN_SAMPLING_PLAN_H_

#include <cstdint>
#include <optional>

#include "plan/plan.h"
#include "plan/stages/stage_list.h"

namespace traind {

// What one of `ranks` could use to decode `sequences`, which have `usual` tokens on average.
CacheShape WantedCache(DeviceKind device, int64_t sequences, int64_t ranks, int64_t usual,
                       int64_t longest);
// The least in which a sequence of `longest` tokens can be decoded.
CacheShape SmallestCache(int64_t longest);

// `plan`, changed for a sampler that has this cache.
Plan WithCache(const PlanRequest& request, Plan plan, const CacheShape& cache);
// That sampler's whole workspace.
int64_t SamplingBytes(const PlanRequest& request, const StageList& stages, const Plan& plan,
                      const CacheShape& cache);

// As much of `wanted` as a workspace of `room` bytes has: the same longest sequence, but perhaps
// fewer at once. Nothing if even the smallest is too large.
std::optional<CacheShape> FitCache(const PlanRequest& request, const StageList& stages,
                                   const Plan& plan, const CacheShape& wanted, int64_t room);

}  // namespace traind

#endif  // TRAIND_PLAN_SAMPLING_PLAN_H_
