#include "worker/rank/watchdog.h"

#include <thread>

#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "worker/task/job_error.h"
#include "worker/task/stall_clock.h"

namespace traind::rank {
namespace {

constexpr absl::Duration kTick = absl::Milliseconds(100);

v1::TaskUpdate Stalled(absl::Duration duration, bool waiting) {
  const std::string message = absl::StrCat(
      waiting ? "it waited for the other ranks for " : "it is stuck: it made no progress for ",
      absl::FormatDuration(duration), ". If the job is only slow, raise resources.stall_seconds");
  v1::TaskUpdate update;
  *update.mutable_end()->mutable_error() =
      MakeJobError(waiting ? v1::ERROR_REASON_PEER_LOST : v1::ERROR_REASON_STALLED, message);
  return update;
}

void Watch(AgentLink* link) {
  const engine::RunControl& control = *link->control();
  const v1::ResourceSpec& resources = link->order().run().prepared().spec().resources();
  StallClock clock(absl::Seconds(resources.stall_seconds()));
  v1::RankMessage pulse;
  pulse.set_pulse(true);
  while (true) {
    link->Send(pulse);
    absl::SleepFor(kTick);
    const bool waiting = control.waiting;
    if (control.in_gang && clock.Tick(kTick, control.progress, waiting)) {
      link->Post(Stalled(clock.idle(), waiting));
      return;
    }
  }
}

}  // namespace

void StartWatchdog(AgentLink& link) { std::thread(Watch, &link).detach(); }

}  // namespace traind::rank
