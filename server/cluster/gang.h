#ifndef TRAIND_SERVER_CLUSTER_GANG_H_
#define TRAIND_SERVER_CLUSTER_GANG_H_

#include <atomic>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/synchronization/mutex.h"
#include "job/first_error.h"
#include "server/cluster/rendezvous.h"
#include "traind/v1/worker_service.pb.h"

namespace traind::server {

// Tasks on one or more workers that end together: one error stops them all. Thread-safe.
class Gang {
 public:
  // A worker that has not confirmed a stop by then is no longer waited for.
  static constexpr absl::Duration kStopDeadline = absl::Seconds(30);

  struct Member {
    std::string incarnation;
    v1::Task task;
    int64_t planned_bytes = 0;
    // Its name, for messages about a run.
    std::string worker;
  };
  // What an earlier coordinator had heard from a gang.
  struct Past {
    // By member: its last batch, with no update but an end.
    std::vector<v1::ReportRequest> reports;
    Rendezvous::Settled rendezvous;
    bool stepped = false;
  };
  using Updates = google::protobuf::RepeatedPtrField<v1::TaskUpdate>;
  // Gets each batch of updates once, in order, and before the task can end. After an error, the
  // worker sends the batch again.
  using Sink = std::function<absl::Status(const v1::ReportRequest&)>;

  // Gives an id to each task that has none.
  Gang(std::vector<Member> members, Sink sink, Rendezvous::Keep keep_round);

  // Call it before the gang is shared.
  void Adopt(Past past, absl::Time now);
  bool adopted() const { return adopted_; }
  // Ends the task unless its worker, which sent `heartbeat`, has it and is no further than is on
  // record here. Whether it passed.
  bool Audit(size_t member, const v1::HeartbeatRequest& heartbeat, absl::Time now);

  const std::vector<Member>& members() const { return members_; }
  bool IsActive(size_t member) const;
  bool stopping() const;
  bool suspending() const;
  // Whether any rank has reported a step, or is scoring the rows for a reference.
  bool stepped() const;
  // Whether its ranks could yet all stay after their tasks; and since when they have.
  bool may_stay() const;
  std::optional<absl::Time> idle_since() const;
  // Why it was suspended, if that was not its job's own wish.
  std::optional<v1::JobError> eviction() const;
  // All the tasks' ends as one, with the cause as its error; nothing while any is active.
  std::optional<v1::TaskEnd> result() const;
  Rendezvous& rendezvous() { return rendezvous_; }

  absl::Status Report(size_t member, const v1::ReportRequest& request, absl::Time now);
  // Ends a task whose worker will never report again.
  void Lose(size_t member, const v1::JobError& error, absl::Time now);
  void Stop(absl::Time now);
  // Has the ranks checkpoint and end. Until they have stepped there is nothing to keep, so they
  // are simply stopped.
  void Suspend(absl::Time now);
  // Suspends a gang against its job's wish.
  void Evict(const v1::JobError& cause, absl::Time now);
  // Acts on the deadlines that have passed.
  void Tick(absl::Time now);

 private:
  struct Inbox {
    absl::Mutex mutex;
    // Written under the lock. A heartbeat reads it, and must not wait for the sink.
    std::atomic<int64_t> last_batch = 0;
  };

  void End(size_t member, v1::TaskEnd end, absl::Time now);
  void Disown(size_t member, std::string_view why, absl::Time now);

  const std::vector<Member> members_;
  const Sink sink_;
  std::vector<Inbox> inboxes_;
  Rendezvous rendezvous_;
  bool adopted_ = false;

  mutable absl::Mutex mutex_;
  std::vector<bool> active_ ABSL_GUARDED_BY(mutex_);
  std::optional<absl::Time> stop_time_ ABSL_GUARDED_BY(mutex_);
  bool stepped_ ABSL_GUARDED_BY(mutex_) = false;
  bool suspending_ ABSL_GUARDED_BY(mutex_) = false;
  std::optional<v1::JobError> eviction_ ABSL_GUARDED_BY(mutex_);
  FirstError cause_ ABSL_GUARDED_BY(mutex_);
  v1::TaskEnd ends_ ABSL_GUARDED_BY(mutex_);
  bool all_kept_ ABSL_GUARDED_BY(mutex_) = true;
  std::optional<absl::Time> end_time_ ABSL_GUARDED_BY(mutex_);
};

// The cause that ends an adopted attempt for something about this member's worker.
v1::JobError NotAdopted(const Gang::Member& member, std::string_view why);

}  // namespace traind::server

#endif  // TRAIND_SERVER_CLUSTER_GANG_H_
