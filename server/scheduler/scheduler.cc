#include "server/scheduler/scheduler.h"

#include <algorithm>
#include <tuple>

namespace traind::server {
namespace {

constexpr int kMaxPreparing = 2;

Decision WaitOrRefuse(const absl::Status& status) {
  if (absl::IsUnavailable(status)) return Wait{std::string(status.message())};
  return Refuse{status};
}

// The model is downloaded where the job is most likely to run.
Decision DecidePreparation(const v1::JobSpec& spec, std::span<const WorkerView> workers) {
  const absl::StatusOr<std::vector<const WorkerView*>> hosts = FindHosts(spec, workers);
  if (!hosts.ok()) return WaitOrRefuse(hosts.status());
  const WorkerView* best = std::ranges::max(*hosts, {}, [](const WorkerView* host) {
    return std::tuple(host->preparing < kMaxPreparing,
                      std::ssize(host->free_slots) - host->preparing, -host->preparing);
  });
  if (best->preparing >= kMaxPreparing) return Wait{"the workers are preparing other jobs"};
  return Prepare{best->info.incarnation()};
}

Decision DecideRun(const PlacementRequest& request, std::span<const WorkerView> workers) {
  absl::StatusOr<Placement> now = Place(request, workers);
  if (now.ok()) return *std::move(now);
  const absl::StatusOr<Placement> idle = PlaceWhenIdle(request, workers);
  if (!idle.ok()) return WaitOrRefuse(idle.status());
  if (absl::IsUnavailable(now.status())) return WaitOrRefuse(now.status());
  return Wait{"needs more memory than running jobs have left free"};
}

void Reserve(const Decision& decision, std::span<WorkerView> workers) {
  const auto find = [&](const std::string& incarnation) -> WorkerView& {
    return *std::ranges::find(workers, incarnation,
                              [](const WorkerView& worker) { return worker.info.incarnation(); });
  };
  if (const auto* prepare = std::get_if<Prepare>(&decision)) ++find(prepare->incarnation).preparing;
  if (const auto* placement = std::get_if<Placement>(&decision)) {
    for (const Placement::Rank& rank : placement->ranks) {
      WorkerView& worker = find(rank.incarnation);
      std::erase(worker.free_slots, rank.slot.slot());
      worker.reserved_bytes += placement->plan.ranks(rank.slot.rank()).total_bytes();
    }
  }
}

}  // namespace

std::vector<Decision> Schedule(std::span<const WaitingJob> jobs, std::vector<WorkerView> workers) {
  std::vector<Decision> decisions;
  for (const WaitingJob& job : jobs) {
    decisions.push_back(job.plan == nullptr
                            ? DecidePreparation(*job.spec, workers)
                            : DecideRun({*job.spec, *job.plan, job.model_holder}, workers));
    Reserve(decisions.back(), workers);
  }
  return decisions;
}

}  // namespace traind::server
