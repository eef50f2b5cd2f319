#ifndef TRAIND_SERVER_CLUSTER_CLUSTER_H_
#define TRAIND_SERVER_CLUSTER_CLUSTER_H_

#include <functional>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "server/cluster/gang.h"
#include "server/cluster/signal.h"
#include "server/scheduler/worker_view.h"
#include "traind/v1/job_service.pb.h"

namespace traind::server {

// Whether the caller of an RPC has gone.
using IsCancelled = std::function<bool()>;

// The workers, by incarnation, with their leases and their tasks. It knows nothing of jobs.
// Thread-safe, and it holds no lock while a gang's sink runs.
class Cluster {
 public:
  // Keeps workers answering about a local model for as long as it is held.
  using ModelQuestion = std::shared_ptr<const std::string>;

  explicit Cluster(absl::Duration lease) : lease_(lease) {}

  // The calls of WorkerService.
  absl::StatusOr<v1::HeartbeatResponse> Heartbeat(const v1::HeartbeatRequest& request,
                                                  const IsCancelled& cancelled);
  absl::Status Report(const v1::ReportRequest& request);
  absl::StatusOr<v1::ExchangeResponse> Exchange(const v1::ExchangeRequest& request,
                                                const IsCancelled& cancelled);
  void Leave(const std::string& incarnation);

  ModelQuestion AskAbout(const std::string& model_folder);
  std::shared_ptr<Gang> Launch(std::vector<Gang::Member> members, Gang::Sink sink);
  // Drops silent workers, acts on deadlines, and gives out orders that have changed. Call it
  // whenever changed() is raised, and a few times a second.
  void Tick(absl::Time now);

  // The workers that can take a task, by name.
  std::vector<WorkerView> View() const;
  std::vector<v1::Worker> List() const;
  int64_t workers_lost() const;
  // Raised when a scheduler might now decide otherwise.
  Signal& changed() { return changed_; }

 private:
  struct Assignment {
    std::shared_ptr<Gang> gang;
    size_t index = 0;

    const Gang::Member& member() const { return gang->members()[index]; }
  };
  struct Worker {
    v1::HeartbeatRequest last_heartbeat;
    absl::Time heartbeat_time;
    // False from when its connection broke until its next heartbeat.
    bool connected = true;
    std::vector<Assignment> assignments;
    int64_t orders_version = 0;
    std::shared_ptr<Signal> new_orders = std::make_shared<Signal>();
  };

  std::shared_ptr<Signal> Renew(const v1::HeartbeatRequest& request);
  absl::StatusOr<Assignment> Find(const std::string& incarnation, const std::string& task_id) const;
  void Drop(const std::string& incarnation, std::string_view what_happened, absl::Time now)
      ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  static void EvictJobs(const Worker& worker, absl::Time now);
  void ExpireLeases(absl::Time now) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  int64_t VersionOfOrders(const Worker& worker) const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  v1::HeartbeatResponse Orders(const Worker& worker) const ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  static WorkerView ViewOf(const Worker& worker);

  const absl::Duration lease_;
  Signal changed_;
  mutable absl::Mutex mutex_;
  std::map<std::string, Worker> workers_ ABSL_GUARDED_BY(mutex_);
  std::map<std::string, std::weak_ptr<const std::string>> questions_ ABSL_GUARDED_BY(mutex_);
  absl::Time last_tick_ ABSL_GUARDED_BY(mutex_) = absl::InfinitePast();
  int64_t workers_lost_ ABSL_GUARDED_BY(mutex_) = 0;
};

}  // namespace traind::server

#endif  // TRAIND_SERVER_CLUSTER_CLUSTER_H_
