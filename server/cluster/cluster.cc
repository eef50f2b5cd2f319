#include "server/cluster/cluster.h"

#include <algorithm>
#include <numeric>

#include "absl/time/clock.h"
#include "common/daemon/log.h"
#include "common/rpc/timestamp.h"
#include "common/spec/job_spec.h"
#include "common/status_macros.h"
#include "worker/task/job_error.h"

namespace traind::server {
namespace {

constexpr int kMaxSlots = 4096;
// A heartbeat is held for this part of the lease, at most.
constexpr int kHeartbeatsPerLease = 8;

constexpr std::string_view kShutDown = "was shut down";

absl::Status CheckWorker(const v1::WorkerInfo& info) {
  if (info.labels_size() > kMaxLabels) return BadInput("a worker has too many labels");
  for (const auto& [name, value] : info.labels()) {
    RETURN_IF_ERROR(At("a worker's labels", CheckLabel(name, value)));
  }
  const bool gpu = info.device() == v1::DEVICE_KIND_CUDA;
  if (!info.name().empty() && !info.incarnation().empty() && info.slots() >= 1 &&
      info.slots() <= kMaxSlots && (gpu || info.device() == v1::DEVICE_KIND_CPU) &&
      info.memory_bytes_size() == (gpu ? info.slots() : 1)) {
    return absl::OkStatus();
  }
  return BadInput("a worker needs a name, an incarnation, a device, from 1 to ", kMaxSlots,
                  " slots, and their memory");
}

std::map<std::string, std::string> AnswersOf(const v1::HeartbeatRequest& request) {
  return {request.model_problems().begin(), request.model_problems().end()};
}

v1::JobError LostWorker(const std::string& name, std::string_view what_happened) {
  v1::JobError error =
      MakeJobError(v1::ERROR_REASON_WORKER_LOST, absl::StrCat("worker ", name, " ", what_happened));
  error.set_worker(name);
  return error;
}

}  // namespace

std::shared_ptr<Signal> Cluster::Renew(const v1::HeartbeatRequest& request) {
  const v1::WorkerInfo& info = request.worker();
  absl::MutexLock lock(mutex_);
  const auto [entry, joined] = workers_.try_emplace(info.incarnation());
  Worker& worker = entry->second;
  if (joined) {
    LogInfo("worker ", info.name(), " joined with ", info.slots(), " slots on ",
            info.device_name());
  }
  if (joined || !worker.connected || request.draining() != worker.last_heartbeat.draining() ||
      AnswersOf(request) != AnswersOf(worker.last_heartbeat)) {
    changed_.Raise();
  }
  worker.last_heartbeat = request;
  worker.heartbeat_time = absl::Now();
  worker.connected = true;
  return worker.new_orders;
}

absl::StatusOr<v1::HeartbeatResponse> Cluster::Heartbeat(const v1::HeartbeatRequest& request,
                                                         const IsCancelled& cancelled) {
  RETURN_IF_ERROR(CheckWorker(request.worker()));
  const std::shared_ptr<Signal> new_orders = Renew(request);
  const absl::Time deadline =
      absl::Now() + std::min(lease_ / kHeartbeatsPerLease, absl::Seconds(1));
  while (true) {
    const int64_t seen = new_orders->count();
    {
      absl::MutexLock lock(mutex_);
      const auto entry = workers_.find(request.worker().incarnation());
      if (entry == workers_.end()) return absl::UnavailableError("the worker's lease has ended");
      Worker& worker = entry->second;
      if (cancelled()) worker.connected = false;
      if (VersionOfOrders(worker) != request.orders_version() || absl::Now() >= deadline) {
        return Orders(worker);
      }
    }
    new_orders->AwaitPast(seen, deadline - absl::Now());
  }
}

// A hash of the orders, rather than a count, so that it means the same after a restart.
int64_t Cluster::VersionOfOrders(const Worker& worker) const {
  std::string summary;
  for (const Assignment& assignment : worker.assignments) {
    absl::StrAppend(&summary, assignment.member().task.id(), assignment.gang->stopping(),
                    assignment.gang->suspending(), "\n");
  }
  for (const auto& [folder, question] : questions_) absl::StrAppend(&summary, folder, "\n");
  return static_cast<int64_t>(std::hash<std::string>()(summary));
}

v1::HeartbeatResponse Cluster::Orders(const Worker& worker) const {
  v1::HeartbeatResponse orders;
  orders.set_orders_version(VersionOfOrders(worker));
  for (const Assignment& assignment : worker.assignments) {
    v1::Task& task = *orders.add_tasks() = assignment.member().task;
    task.set_stop(assignment.gang->stopping());
    task.set_suspend(assignment.gang->suspending());
  }
  for (const auto& [folder, question] : questions_) orders.add_model_folders(folder);
  return orders;
}

absl::StatusOr<Cluster::Assignment> Cluster::Find(const std::string& incarnation,
                                                  const std::string& task_id) const {
  absl::MutexLock lock(mutex_);
  if (const auto entry = workers_.find(incarnation); entry != workers_.end()) {
    for (const Assignment& assignment : entry->second.assignments) {
      if (assignment.member().task.id() == task_id) return assignment;
    }
  }
  return absl::FailedPreconditionError("the task is over, or is another worker's");
}

absl::Status Cluster::Report(const v1::ReportRequest& request) {
  ASSIGN_OR_RETURN(const Assignment assignment, Find(request.incarnation(), request.task_id()));
  RETURN_IF_ERROR(assignment.gang->Report(assignment.index, request, absl::Now()));
  if (!assignment.gang->IsActive(assignment.index)) changed_.Raise();
  return absl::OkStatus();
}

absl::StatusOr<v1::ExchangeResponse> Cluster::Exchange(const v1::ExchangeRequest& request,
                                                       const IsCancelled& cancelled) {
  ASSIGN_OR_RETURN(const Assignment assignment, Find(request.incarnation(), request.task_id()));
  const auto& ranks = assignment.member().task.run().ranks();
  if (std::ranges::count(ranks, request.rank(), &v1::RankSlot::rank) == 0) {
    return absl::FailedPreconditionError("the rank is not this task's");
  }
  while (!cancelled()) {
    const absl::StatusOr<std::vector<std::string>> all = assignment.gang->rendezvous().Exchange(
        request.rank(), request.round(), request.data(), absl::Milliseconds(250));
    if (absl::IsDeadlineExceeded(all.status())) continue;
    RETURN_IF_ERROR(all.status());
    v1::ExchangeResponse response;
    response.mutable_data()->Assign(all->begin(), all->end());
    return response;
  }
  return absl::UnavailableError("the call was cancelled");
}

void Cluster::Drop(const std::string& incarnation, std::string_view what_happened, absl::Time now) {
  const auto entry = workers_.extract(incarnation);
  if (entry.empty()) return;
  const Worker& worker = entry.mapped();
  const v1::JobError error = LostWorker(worker.last_heartbeat.worker().name(), what_happened);
  LogInfo(error.message());
  for (const Assignment& assignment : worker.assignments) {
    assignment.gang->Lose(assignment.index, error, now);
  }
  worker.new_orders->Raise();
  changed_.Raise();
}

// A dry run is left to finish, since nothing would start it again.
void Cluster::EvictJobs(const Worker& worker, absl::Time now) {
  for (const Assignment& assignment : worker.assignments) {
    if (assignment.member().task.job_id().empty()) continue;
    if (!assignment.gang->IsActive(assignment.index)) continue;
    assignment.gang->Evict(LostWorker(worker.last_heartbeat.worker().name(), kShutDown), now);
  }
}

void Cluster::Leave(const std::string& incarnation) {
  absl::MutexLock lock(mutex_);
  if (const auto entry = workers_.find(incarnation); entry != workers_.end()) {
    EvictJobs(entry->second, absl::Now());
  }
  Drop(incarnation, kShutDown, absl::Now());
}

Cluster::ModelQuestion Cluster::AskAbout(const std::string& model_folder) {
  absl::MutexLock lock(mutex_);
  std::weak_ptr<const std::string>& asked = questions_[model_folder];
  ModelQuestion question = asked.lock();
  if (question == nullptr) asked = question = std::make_shared<const std::string>(model_folder);
  changed_.Raise();
  return question;
}

std::shared_ptr<Gang> Cluster::Launch(std::vector<Gang::Member> members, Gang::Sink sink) {
  auto gang = std::make_shared<Gang>(std::move(members), std::move(sink));
  absl::MutexLock lock(mutex_);
  for (size_t index = 0; index < gang->members().size(); ++index) {
    const std::string& incarnation = gang->members()[index].incarnation;
    if (const auto entry = workers_.find(incarnation); entry != workers_.end()) {
      entry->second.assignments.push_back({gang, index});
    } else {
      gang->Lose(index, LostWorker(incarnation, "left before its task began"), absl::Now());
    }
  }
  changed_.Raise();
  return gang;
}

void Cluster::ExpireLeases(absl::Time now) {
  // Silence while this process was itself paused, or its clock set, says nothing of the workers.
  const bool paused = now - last_tick_ > lease_ / 2 || now < last_tick_;
  last_tick_ = now;
  std::vector<std::string> silent;
  for (auto& [incarnation, worker] : workers_) {
    if (paused) worker.heartbeat_time = now;
    if (now - worker.heartbeat_time > lease_) silent.push_back(incarnation);
  }
  for (const std::string& incarnation : silent) {
    ++workers_lost_;
    Drop(incarnation, absl::StrCat("was lost: no heartbeat for ", absl::FormatDuration(lease_)),
         now);
  }
}

void Cluster::Tick(absl::Time now) {
  absl::MutexLock lock(mutex_);
  ExpireLeases(now);
  std::erase_if(questions_, [](const auto& entry) { return entry.second.expired(); });
  for (auto& [incarnation, worker] : workers_) {
    if (worker.last_heartbeat.draining()) EvictJobs(worker, now);
  }
  for (auto& [incarnation, worker] : workers_) {
    for (const Assignment& assignment : worker.assignments) assignment.gang->Tick(now);
    std::erase_if(worker.assignments, [](const Assignment& assignment) {
      return !assignment.gang->IsActive(assignment.index);
    });
    const int64_t version = VersionOfOrders(worker);
    if (std::exchange(worker.orders_version, version) != version) worker.new_orders->Raise();
  }
}

WorkerView Cluster::ViewOf(const Worker& worker) {
  WorkerView view{.info = worker.last_heartbeat.worker(),
                  .model_problems = AnswersOf(worker.last_heartbeat)};
  view.free_slots.resize(view.info.slots());
  std::iota(view.free_slots.begin(), view.free_slots.end(), 0);
  for (const Assignment& assignment : worker.assignments) {
    if (!assignment.gang->IsActive(assignment.index)) continue;
    const Gang::Member& member = assignment.member();
    for (const v1::RankSlot& rank : member.task.run().ranks()) {
      std::erase(view.free_slots, rank.slot());
    }
    view.reserved_bytes += member.planned_bytes;
    if (member.task.has_prepare()) ++view.preparing;
  }
  return view;
}

std::vector<WorkerView> Cluster::View() const {
  std::vector<WorkerView> views;
  absl::MutexLock lock(mutex_);
  for (const auto& [incarnation, worker] : workers_) {
    if (worker.connected && !worker.last_heartbeat.draining()) views.push_back(ViewOf(worker));
  }
  std::ranges::stable_sort(views, {}, [](const WorkerView& view) { return view.info.name(); });
  return views;
}

std::vector<v1::Worker> Cluster::List() const {
  std::vector<v1::Worker> list;
  absl::MutexLock lock(mutex_);
  for (const auto& [incarnation, worker] : workers_) {
    const WorkerView view = ViewOf(worker);
    v1::Worker& out = list.emplace_back();
    out.set_name(view.info.name());
    out.set_incarnation(incarnation);
    out.set_device(view.info.device());
    out.set_device_name(view.info.device_name());
    *out.mutable_labels() = view.info.labels();
    out.set_draining(worker.last_heartbeat.draining());
    out.set_slots(view.info.slots());
    out.set_free_slots(static_cast<int>(view.free_slots.size()));
    out.set_memory_bytes(view.memory_bytes());
    out.set_free_memory_bytes(std::max<int64_t>(0, view.memory_bytes() - view.reserved_bytes));
    *out.mutable_heartbeat_time() = ToTimestamp(worker.heartbeat_time);
    for (const Assignment& assignment : worker.assignments) {
      const std::string& job_id = assignment.member().task.job_id();
      if (!job_id.empty()) out.add_job_ids(job_id);
    }
  }
  std::ranges::stable_sort(list, {}, [](const v1::Worker& worker) { return worker.name(); });
  return list;
}

int64_t Cluster::workers_lost() const {
  absl::MutexLock lock(mutex_);
  return workers_lost_;
}

}  // namespace traind::server
