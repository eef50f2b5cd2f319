#include "server/scheduler/preemption.h"

#include <algorithm>
#include <ranges>

namespace traind::server {
namespace {

using Jobs = std::vector<const RunningJob*>;

absl::StatusOr<Placement> PlaceWithout(std::span<const RunningJob* const> victims,
                                       const PlacementRequest& request, Capacity capacity) {
  for (const RunningJob* victim : victims) capacity.Release(victim->shares);
  return Place(request, capacity.workers());
}

bool SharesAWorker(const RunningJob& job, const Placement& placement) {
  return std::ranges::any_of(job.shares, [&](const Share& share) {
    return std::ranges::count(placement.ranks, share.incarnation, &Placement::Rank::incarnation) >
           0;
  });
}

}  // namespace

Jobs ChooseVictims(const PlacementRequest& request, const Capacity& capacity,
                   std::span<const RunningJob* const> running) {
  Jobs victims;
  for (const RunningJob* job : running | std::views::reverse) {
    if (job->priority < request.spec.resources().priority()) victims.push_back(job);
  }
  if (victims.empty() || !PlaceWithout(victims, request, capacity).ok()) return {};
  std::ranges::stable_sort(victims, {}, &RunningJob::priority);

  const auto too_few = [&](size_t count) {
    return !PlaceWithout(std::span(victims).first(count), request, capacity).ok();
  };
  const auto counts = std::views::iota(size_t{1}, victims.size());
  victims.resize(1 + (std::ranges::partition_point(counts, too_few) - counts.begin()));
  const absl::StatusOr<Placement> placement = PlaceWithout(victims, request, capacity);
  if (!placement.ok()) return {};
  std::erase_if(victims, [&](const RunningJob* job) { return !SharesAWorker(*job, *placement); });

  for (size_t index = victims.size(); index-- > 0;) {
    Jobs others = victims;
    std::erase(others, victims[index]);
    if (PlaceWithout(others, request, capacity).ok()) victims = std::move(others);
  }
  return victims;
}

}  // namespace traind::server
