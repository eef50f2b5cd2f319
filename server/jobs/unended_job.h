#ifndef TRAIND_SERVER_JOBS_UNENDED_JOB_H_
#define TRAIND_SERVER_JOBS_UNENDED_JOB_H_

#include <optional>
#include <utility>
#include <vector>

#include "server/jobs/journal.h"
#include "traind/v1/worker_service.pb.h"

namespace traind::server {

// How a job ends, known before its outputs are written.
struct Ending {
  v1::Event event;
  // What its last gang produced.
  v1::TaskEnd result;
  // Of an evaluation that has succeeded. It is stored with `event`, and before it.
  std::optional<v1::Event> scores;

  static Ending Failure(const v1::JobError& error);
};

// A job or a sweep that has not ended, as users' calls see it. Each change is stored before it
// takes effect, so a call that fails can simply be made again. Not thread-safe.
class UnendedJob {
 public:
  virtual ~UnendedJob() = default;

  // With its modules packed, once it is prepared.
  const v1::Job& job() const { return record_.job; }
  // Also while it is pausing.
  bool is_paused() const;
  // Set once nothing runs for the job, and nothing more will.
  virtual const Ending* ending() const { return ending_ ? &*ending_ : nullptr; }

  // Does nothing to a job whose ending is already known.
  virtual absl::Status Cancel() = 0;
  // Errors are as JobService documents them.
  virtual absl::Status Pause() = 0;
  virtual absl::Status Resume(std::optional<int> ranks) = 0;
  // Stores the job's last event.
  absl::Status End(const Ending& ending, std::vector<v1::FileRef> artifacts);

 protected:
  UnendedJob(JobRecord record, Journal& journal) : record_(std::move(record)), journal_(journal) {}

  absl::Status CheckCanPause(bool is_ending) const;
  absl::Status CheckCanResume(bool is_ending) const;

  JobRecord record_;
  Journal& journal_;
  std::optional<Ending> ending_;
};

// For a change that failed, and is tried again at the next tick. It logs at most once a second,
// since a full disk fails every try and must not be filled further.
void WarnOnError(const v1::Job& job, const absl::Status& status);

}  // namespace traind::server

#endif  // TRAIND_SERVER_JOBS_UNENDED_JOB_H_
