#ifndef TRAIND_CLIENT_TRAINCTL_JOB_RUN_H_
#define TRAIND_CLIENT_TRAINCTL_JOB_RUN_H_

#include <string>

#include "client/trainctl/progress.h"

// What the verbs share that start a job and stay with it.
namespace traind::trainctl {

// A command about the job that reaches the same coordinator, for a message.
std::string Command(const Arguments& arguments, std::string_view verb, const v1::Job& job);

absl::StatusOr<v1::Job> Start(const Session& session, const v1::JobSpec& spec,
                              const Arguments& arguments);
// Gives a paused private job a new worker, and resumes it.
absl::StatusOr<v1::Job> ResumeOnNewWorker(Session& session, const v1::Job& job,
                                          std::optional<int> ranks);
// Follows the job to its end. A private job cannot run on without this command, so an interrupt
// pauses it.
absl::StatusOr<v1::Job> SeeThrough(Session& session, const v1::Job& job, const Arguments& arguments,
                                   const EventListener& listener = {});
// The error of a job that has not succeeded, after what can be done about it.
absl::Status ExplainOutcome(const v1::Job& job, const Arguments& arguments);

}  // namespace traind::trainctl

#endif  // TRAIND_CLIENT_TRAINCTL_JOB_RUN_H_
