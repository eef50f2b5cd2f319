#ifndef TRAIND_CLIENT_JOB_STATE_H_
#define TRAIND_CLIENT_JOB_STATE_H_

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "traind/v1/job.pb.h"

namespace traind::client {

inline bool HasEnded(const v1::Job& job) {
  return job.state() == v1::JOB_STATE_SUCCEEDED || job.state() == v1::JOB_STATE_FAILED ||
         job.state() == v1::JOB_STATE_CANCELLED;
}

// How a job that has ended or is paused went. kInvalidArgument means that its input was at fault.
inline absl::Status OutcomeOf(const v1::Job& job) {
  if (job.state() == v1::JOB_STATE_SUCCEEDED) return absl::OkStatus();
  if (job.state() == v1::JOB_STATE_CANCELLED) {
    return absl::CancelledError(absl::StrCat("job ", job.id(), " was cancelled"));
  }
  if (job.state() == v1::JOB_STATE_PAUSED) {
    return absl::CancelledError(absl::StrCat("job ", job.id(), " is paused"));
  }
  const bool bad_input = job.error().reason() == v1::ERROR_REASON_BAD_INPUT;
  return {bad_input ? absl::StatusCode::kInvalidArgument : absl::StatusCode::kAborted,
          absl::StrCat("job ", job.id(), " failed: ", job.error().message())};
}

}  // namespace traind::client

#endif  // TRAIND_CLIENT_JOB_STATE_H_
