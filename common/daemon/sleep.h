#ifndef TRAIND_COMMON_DAEMON_SLEEP_H_
#define TRAIND_COMMON_DAEMON_SLEEP_H_

#include <stop_token>

#include "absl/synchronization/notification.h"
#include "absl/time/time.h"

namespace traind {

// Returns false, and at once, where `stop` is requested.
inline bool SleepFor(absl::Duration duration, const std::stop_token& stop) {
  absl::Notification stopped;
  const std::stop_callback wake(stop, [&] { stopped.Notify(); });
  return !stopped.WaitForNotificationWithTimeout(duration);
}

}  // namespace traind

#endif  // TRAIND_COMMON_DAEMON_SLEEP_H_
