#include "server/cluster/gang.h"

#include <algorithm>

#include "common/random_hex.h"
#include "common/status_macros.h"
#include "job/job_error.h"

namespace traind::server {
namespace {

constexpr std::string_view kAhead = "has reported more than is on record";

std::vector<Gang::Member> WithTaskIds(std::vector<Gang::Member> members) {
  for (Gang::Member& member : members) {
    if (member.task.id().empty()) member.task.set_id(RandomHex(16));
  }
  return members;
}

}  // namespace

v1::JobError NotAdopted(const Gang::Member& member, std::string_view why) {
  v1::JobError error = MakeJobError(
      v1::ERROR_REASON_COORDINATOR_RESTARTED,
      absl::StrCat("the coordinator has restarted, and worker ", member.worker, " ", why));
  error.set_worker(member.worker);
  return error;
}

Gang::Gang(std::vector<Member> members, Sink sink, Rendezvous::Keep keep_round)
    : members_(WithTaskIds(std::move(members))),
      sink_(std::move(sink)),
      inboxes_(members_.size()),
      rendezvous_(members_.front().task.run().budgets_size(), std::move(keep_round)),
      active_(members_.size(), true) {}

void Gang::Adopt(Past past, absl::Time now) {
  adopted_ = true;
  rendezvous_.Restore(std::move(past.rendezvous));
  for (size_t member = 0; member < members_.size(); ++member) {
    inboxes_[member].last_batch = past.reports[member].batch();
    for (const v1::TaskUpdate& update : past.reports[member].updates()) {
      End(member, update.end(), now);
    }
  }
  absl::MutexLock lock(mutex_);
  stepped_ = past.stepped;
}

bool Gang::Audit(size_t member, const v1::HeartbeatRequest& heartbeat, absl::Time now) {
  const int64_t batches = inboxes_[member].last_batch;
  const auto& held = heartbeat.holdings().tasks();
  if (const auto own = held.find(members_[member].task.id()); own != held.end()) {
    if (own->second.batches() <= batches && own->second.rounds() <= rendezvous_.rounds()) {
      return true;
    }
    Disown(member, kAhead, now);
    return false;
  }
  // The worker would start it from the beginning, and its first batches would be ignored.
  const bool begun = adopted_ || batches > 0;
  if (begun) Disown(member, "cannot go on with its task", now);
  return !begun;
}

void Gang::Disown(size_t member, std::string_view why, absl::Time now) {
  Lose(member,
       adopted_ ? NotAdopted(members_[member], why)
                : MakeJobError(v1::ERROR_REASON_WORKER_LOST, absl::StrCat("a worker ", why)),
       now);
}

bool Gang::IsActive(size_t member) const {
  absl::MutexLock lock(mutex_);
  return active_[member];
}

bool Gang::stopping() const {
  absl::MutexLock lock(mutex_);
  return stop_time_.has_value();
}

bool Gang::suspending() const {
  absl::MutexLock lock(mutex_);
  return suspending_;
}

bool Gang::stepped() const {
  absl::MutexLock lock(mutex_);
  return stepped_;
}

bool Gang::may_stay() const {
  absl::MutexLock lock(mutex_);
  return all_kept_ && !suspending_ && !stop_time_;
}

std::optional<absl::Time> Gang::idle_since() const {
  if (!may_stay()) return std::nullopt;
  absl::MutexLock lock(mutex_);
  return all_kept_ ? end_time_ : std::nullopt;
}

std::optional<v1::JobError> Gang::eviction() const {
  absl::MutexLock lock(mutex_);
  return eviction_;
}

std::optional<v1::TaskEnd> Gang::result() const {
  absl::MutexLock lock(mutex_);
  if (std::ranges::count(active_, true) > 0) return std::nullopt;
  v1::TaskEnd result = ends_;
  if (cause_.error()) *result.mutable_error() = *cause_.error();
  return result;
}

absl::Status Gang::Report(size_t member, const v1::ReportRequest& request, absl::Time now) {
  Inbox& inbox = inboxes_[member];
  absl::MutexLock lock(inbox.mutex);
  if (request.batch() <= inbox.last_batch) return absl::OkStatus();
  if (request.batch() > inbox.last_batch + 1) Disown(member, kAhead, now);
  if (!IsActive(member)) return absl::FailedPreconditionError("the task is over");
  // Before the sink, so that whoever has seen a step and then pauses gets a checkpoint.
  const auto shows_work = [&](const v1::TaskUpdate& update) {
    return update.has_step() || (update.progress().phase() == v1::PHASE_REFERENCE &&
                                 !members_[member].task.spec().has_evaluation());
  };
  if (std::ranges::any_of(request.updates(), shows_work)) {
    absl::MutexLock state_lock(mutex_);
    stepped_ = true;
  }
  RETURN_IF_ERROR(sink_(request));
  inbox.last_batch = request.batch();
  for (const v1::TaskUpdate& update : request.updates()) {
    if (update.has_end()) End(member, update.end(), now);
  }
  return absl::OkStatus();
}

void Gang::Lose(size_t member, const v1::JobError& error, absl::Time now) {
  v1::TaskEnd end;
  *end.mutable_error() = error;
  End(member, std::move(end), now);
}

void Gang::End(size_t member, v1::TaskEnd end, absl::Time now) {
  // An earlier coordinator may have stopped only some, and the others would wait for these ranks.
  if (end.stopped()) rendezvous_.Abort();
  absl::MutexLock lock(mutex_);
  if (!active_[member]) return;
  active_[member] = false;
  if (std::ranges::count(active_, true) == 0) end_time_ = now;
  all_kept_ &= end.kept_gang() && !end.has_error();
  if (end.has_error()) cause_.Add(end.error(), now);
  end.clear_error();
  ends_.MergeFrom(end);
}

void Gang::Stop(absl::Time now) {
  rendezvous_.Abort();
  absl::MutexLock lock(mutex_);
  if (!stop_time_) stop_time_ = now;
}

void Gang::Suspend(absl::Time now) {
  {
    absl::MutexLock lock(mutex_);
    suspending_ = true;
    if (stepped_) return;
  }
  Stop(now);
}

void Gang::Evict(const v1::JobError& cause, absl::Time now) {
  {
    absl::MutexLock lock(mutex_);
    if (!eviction_) eviction_ = cause;
  }
  Suspend(now);
}

void Gang::Tick(absl::Time now) {
  {
    absl::MutexLock lock(mutex_);
    if (stop_time_ && now >= *stop_time_ + kStopDeadline) {
      active_.assign(active_.size(), false);
      ends_.set_stopped(true);
    }
    if (now < cause_.stop_time()) return;
  }
  Stop(now);
}

}  // namespace traind::server
