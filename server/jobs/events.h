#ifndef TRAIND_SERVER_JOBS_EVENTS_H_
#define TRAIND_SERVER_JOBS_EVENTS_H_

#include <optional>
#include <string>

#include "traind/v1/job.pb.h"
#include "traind/v1/worker_service.pb.h"

namespace traind::server {

v1::Event StateEvent(v1::JobState state, const std::string& wait_reason = "");
v1::Event WarningEvent(const std::string& message);
v1::Event PhaseEvent(v1::Phase phase);

v1::Event RequestEvent(v1::JobState state);

// Nothing for the kinds of update that are not, as they stand, part of a job's history.
std::optional<v1::Event> EventOf(const v1::TaskUpdate& update);

// Ranks and workers repeat one another. A check is news only where it is worse than what is known,
// and a warning only once. A checkpoint counts only where it is the newest, and its step is known.
bool IsNews(const v1::Event& event, const v1::Job& job);

// The event as a line of the job's log; empty for those too frequent to log.
std::string Narrate(const v1::Event& event, const v1::Job& job);

}  // namespace traind::server

#endif  // TRAIND_SERVER_JOBS_EVENTS_H_
