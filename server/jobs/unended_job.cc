#include "server/jobs/unended_job.h"

#include <atomic>

#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "common/daemon/log.h"
#include "server/jobs/events.h"
#include "server/jobs/job_state.h"

namespace traind::server {

Ending Ending::Failure(const v1::JobError& error) {
  Ending ending{.event = StateEvent(v1::JOB_STATE_FAILED)};
  *ending.event.mutable_state()->mutable_error() = error;
  return ending;
}

bool UnendedJob::is_paused() const {
  return job().state() == v1::JOB_STATE_PAUSED || job().requested_state() == v1::JOB_STATE_PAUSED;
}

absl::Status UnendedJob::End(const Ending& ending, std::vector<v1::FileRef> artifacts) {
  Journal::Entry entry{.artifacts = std::move(artifacts)};
  if (ending.scores) entry.events.push_back(*ending.scores);
  entry.events.push_back(ending.event);
  return journal_.Record(record_, std::move(entry));
}

absl::Status UnendedJob::CheckCanPause(bool is_ending) const {
  if (!is_ending) return absl::OkStatus();
  return absl::FailedPreconditionError(absl::StrCat("job ", job().id(), " is ending"));
}

absl::Status UnendedJob::CheckCanResume(bool is_ending) const {
  if (!is_ending && job().state() == v1::JOB_STATE_PAUSED) return absl::OkStatus();
  return absl::FailedPreconditionError(
      absl::StrCat("job ", job().id(), " is not paused: it is ",
                   is_ending ? "ending" : StateName(job().state())));
}

void WarnOnError(const v1::Job& job, const absl::Status& status) {
  static std::atomic<int64_t> last_second = 0;
  if (status.ok()) return;
  const int64_t second = absl::ToUnixSeconds(absl::Now());
  if (last_second.exchange(second) != second) LogWarning("job ", job.id(), ": ", status.message());
}

}  // namespace traind::server
