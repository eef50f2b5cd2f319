#ifndef TRAIND_SERVER_JOBS_REPEAT_H_
#define TRAIND_SERVER_JOBS_REPEAT_H_

#include <functional>
#include <thread>
#include <utility>

#include "server/cluster/signal.h"

namespace traind::server {

// A thread that does `work` at every `tick`, and as soon as `signal` is raised.
inline std::jthread Repeat(Signal& signal, absl::Duration tick, std::function<void()> work) {
  return std::jthread([&signal, tick, work = std::move(work)](const std::stop_token& stop) {
    const std::stop_callback wake(stop, [&] { signal.Raise(); });
    for (int64_t seen = signal.count(); !stop.stop_requested(); seen = signal.count()) {
      work();
      signal.AwaitPast(seen, tick);
    }
  });
}

}  // namespace traind::server

#endif  // TRAIND_SERVER_JOBS_REPEAT_H_
