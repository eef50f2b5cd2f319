#ifndef TRAIND_WORKER_TASK_STALL_CLOCK_H_
#define TRAIND_WORKER_TASK_STALL_CLOCK_H_

#include <algorithm>
#include <cstdint>

#include "absl/time/time.h"

namespace traind {

// A deadline that follows progress: at least `least`, and ten times the longest pause that the run
// has come out of. It counts ticks, so time for which the whole process was frozen is left out.
class StallClock {
 public:
  explicit StallClock(absl::Duration least) : limit_(least) {}

  // Whether the run has stalled. A rank that is `waiting` for others has twice the time, so that
  // the one at fault speaks first.
  bool Tick(absl::Duration tick, int64_t progress, bool waiting) {
    if (progress != progress_) {
      progress_ = progress;
      limit_ = std::max(limit_, 10 * idle_);
      idle_ = absl::ZeroDuration();
      return false;
    }
    idle_ += tick;
    return idle_ >= (waiting ? 2 * limit_ : limit_);
  }

  absl::Duration idle() const { return idle_; }

 private:
  absl::Duration limit_;
  absl::Duration idle_;
  int64_t progress_ = 0;
};

}  // namespace traind

#endif  // TRAIND_WORKER_TASK_STALL_CLOCK_H_
