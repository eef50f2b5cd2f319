#ifndef TRAIND_SERVER_CLUSTER_SIGNAL_H_
#define TRAIND_SERVER_CLUSTER_SIGNAL_H_

#include <cstdint>

#include "absl/synchronization/mutex.h"
#include "absl/time/time.h"

namespace traind::server {

// Says that something may have changed. Read count() before looking, and then wait past it, so that
// no change is missed. Raising it never waits for a listener.
class Signal {
 public:
  int64_t count() const {
    absl::MutexLock lock(mutex_);
    return count_;
  }

  void Raise() {
    absl::MutexLock lock(mutex_);
    ++count_;
  }

  void AwaitPast(int64_t seen, absl::Duration timeout) const {
    const auto raised = [&] { return count_ > seen; };
    absl::MutexLock lock(mutex_);
    mutex_.AwaitWithTimeout(absl::Condition(&raised), timeout);
  }

 private:
  mutable absl::Mutex mutex_;
  int64_t count_ = 0;
};

}  // namespace traind::server

#endif  // TRAIND_SERVER_CLUSTER_SIGNAL_H_
