#ifndef TRAIND_WORKER_TASK_PROGRESS_THROTTLE_H_
#define TRAIND_WORKER_TASK_PROGRESS_THROTTLE_H_

#include <cstdint>
#include <optional>

#include "absl/time/clock.h"
#include "traind/v1/worker_service.pb.h"

namespace traind {

// Lets through each phase's first and last report, and a few a second between them.
class ProgressThrottle {
 public:
  std::optional<v1::TaskUpdate> Pass(v1::Phase phase, int64_t done, int64_t total) {
    const absl::Time now = absl::Now();
    const bool due = done == total || now - time_ >= absl::Milliseconds(250);
    if (phase == phase_ && (done == done_ || !due)) return std::nullopt;
    phase_ = phase;
    done_ = done;
    time_ = now;
    v1::TaskUpdate update;
    update.mutable_progress()->set_phase(phase);
    update.mutable_progress()->set_done(done);
    update.mutable_progress()->set_total(total);
    return update;
  }

 private:
  v1::Phase phase_ = v1::PHASE_UNSPECIFIED;
  int64_t done_ = 0;
  absl::Time time_;
};

}  // namespace traind

#endif  // TRAIND_WORKER_TASK_PROGRESS_THROTTLE_H_
