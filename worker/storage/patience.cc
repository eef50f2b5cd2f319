#include "worker/storage/patience.h"

#include <algorithm>

#include "absl/time/clock.h"
#include "common/daemon/sleep.h"
#include "common/status_macros.h"

namespace traind::storage {
namespace {

constexpr absl::Duration kFirstWait = absl::Milliseconds(100);
constexpr absl::Duration kLongestWait = absl::Seconds(10);
// A failure or two in a row are S3's ordinary way, and no news.
constexpr int kFailuresInAnOutage = 3;

absl::Status Stopped() { return absl::CancelledError("the task was stopped"); }

}  // namespace

absl::Status Patience::Sleep(absl::Duration time) const {
  return SleepFor(time, stop) ? absl::OkStatus() : Stopped();
}

absl::Status Patience::KeepTrying(const std::function<absl::Status()>& call) const {
  const absl::Time deadline = absl::Now() + limit;
  absl::Duration wait = kFirstWait;
  for (int failures = 1; !stop.stop_requested(); ++failures) {
    absl::Status status = call();
    if (!absl::IsUnavailable(status)) return status;
    if (stop.stop_requested()) break;
    if (absl::Now() >= deadline) {
      return absl::UnavailableError(
          absl::StrCat(status.message(), "; gave up after ", absl::FormatDuration(limit),
                       ". Check the server and the worker's --s3-endpoint"));
    }
    if (failures == kFailuresInAnOutage && on_outage) on_outage(status.message());
    RETURN_IF_ERROR(Sleep(std::min(wait, deadline - absl::Now())));
    wait = std::min(2 * wait, kLongestWait);
  }
  return Stopped();
}

}  // namespace traind::storage
