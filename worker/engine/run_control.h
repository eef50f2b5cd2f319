#ifndef TRAIND_WORKER_ENGINE_RUN_CONTROL_H_
#define TRAIND_WORKER_ENGINE_RUN_CONTROL_H_

#include <atomic>
#include <cstdint>

namespace traind::engine {

// What a run's training thread shares with the threads that steer and watch it.
struct RunControl {
  // Asks for a checkpoint and an early end. It is enough that one rank is asked.
  std::atomic<bool> suspend = false;

  // `progress` must keep growing from when the ranks have met until they have parted.
  std::atomic<bool> met = false;
  std::atomic<bool> parted = false;
  // Grows with each micro-batch and each collective.
  std::atomic<int64_t> progress = 0;
  // Inside a collective, where a lack of progress may be another rank's fault.
  std::atomic<bool> waiting = false;

  // Between two runs.
  void Reset() {
    suspend = met = parted = waiting = false;
    progress = 0;
  }
};

}  // namespace traind::engine

#endif  // TRAIND_WORKER_ENGINE_RUN_CONTROL_H_
