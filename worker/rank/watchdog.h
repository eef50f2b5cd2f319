#ifndef TRAIND_WORKER_RANK_WATCHDOG_H_
#define TRAIND_WORKER_RANK_WATCHDOG_H_

#include "worker/rank/agent_link.h"

namespace traind::rank {

// Starts a thread, for the rest of the process, that gives the worker signs of life and ends the
// task with an error if the training thread stops making progress, or the rank is cut off.
void StartWatchdog(AgentLink& link);

}  // namespace traind::rank

#endif  // TRAIND_WORKER_RANK_WATCHDOG_H_
