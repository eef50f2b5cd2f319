#ifndef TRAIND_CLIENT_CHANGED_INPUTS_H_
#define TRAIND_CLIENT_CHANGED_INPUTS_H_

#include "absl/status/status.h"
#include "traind/v1/job.pb.h"

namespace traind::client {

// For a job that was submitted on this machine: bad input if its data or template is still in place
// and has other bytes, since whoever edited it would expect the job to see that.
absl::Status RefuseChangedInputs(const v1::Job& job);

}  // namespace traind::client

#endif  // TRAIND_CLIENT_CHANGED_INPUTS_H_
