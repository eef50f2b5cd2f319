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

// As many as before or, if `resources.min_ranks` allows it, as many as the cluster still has room
// for.
int RanksToRestart(const WaitingJob& job, std::span<const WorkerView> workers) {
  const v1::ResourceSpec& resources = job.spec->resources();
  const int wanted = resources.has_ranks()
                         ? resources.ranks()
                         : std::max(resources.min_ranks(), job.earlier->ranks_size());
  if (!resources.has_min_ranks()) return wanted;
  int slots = 0;
  for (const WorkerView& worker : workers) {
    if (worker.info.device() == job.earlier->device()) slots += worker.info.slots();
  }
  return std::min(wanted, std::max(slots, resources.min_ranks()));
}

// A job that has run is never refused, since the workers that suited it may return.
Decision DecideRestart(const WaitingJob& job, std::span<const WorkerView> workers) {
  v1::JobSpec spec = *job.spec;
  KeepDevice(*job.earlier, spec);
  spec.mutable_resources()->set_ranks(RanksToRestart(job, workers));
  Decision decision = DecideRun({spec, *job.plan, job.model_holder, job.earlier}, workers);
  if (!std::holds_alternative<Refuse>(decision)) return decision;

  decision = DecideRun({spec, *job.plan, job.model_holder}, workers);
  if (const auto* refuse = std::get_if<Refuse>(&decision)) {
    // Without the figures, which drift, and would each time be news.
    const std::string_view cause = refuse->cause.message();
    return Wait{std::string(cause.substr(0, cause.find(": rank ")))};
  }
  if (auto* placement = std::get_if<Placement>(&decision)) {
    placement->warnings.emplace_back(
        "the job's earlier plan no longer fits, so it goes on under a new one, which may round "
        "differently");
  }
  return decision;
}

Decision Decide(const WaitingJob& job, std::span<const WorkerView> workers) {
  if (job.plan == nullptr) return DecidePreparation(*job.spec, workers);
  if (job.earlier != nullptr) return DecideRestart(job, workers);
  return DecideRun({*job.spec, *job.plan, job.model_holder}, workers);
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
    decisions.push_back(Decide(job, workers));
    Reserve(decisions.back(), workers);
  }
  return decisions;
}

}  // namespace traind::server
