#include "server/cluster/gang.h"

#include <algorithm>

#include "common/random_hex.h"
#include "common/status_macros.h"

namespace traind::server {
namespace {

std::vector<Gang::Member> WithTaskIds(std::vector<Gang::Member> members) {
  for (Gang::Member& member : members) member.task.set_id(RandomHex(16));
  return members;
}

}  // namespace

Gang::Gang(std::vector<Member> members, Sink sink)
    : members_(WithTaskIds(std::move(members))),
      sink_(std::move(sink)),
      inboxes_(members_.size()),
      rendezvous_(members_.front().task.run().budgets_size()),
      active_(members_.size(), true) {}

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
  if (!IsActive(member)) return absl::FailedPreconditionError("the task is over");
  // Before the sink, so that whoever has seen a step and then pauses gets a checkpoint.
  if (std::ranges::any_of(request.updates(), &v1::TaskUpdate::has_step)) {
    absl::MutexLock state_lock(mutex_);
    stepped_ = true;
  }
  RETURN_IF_ERROR(sink_(request.updates()));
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
