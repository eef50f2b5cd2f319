#ifndef TRAIND_WORKER_ENGINE_TRAIN_CHECKPOINTER_H_
#define TRAIND_WORKER_ENGINE_TRAIN_CHECKPOINTER_H_

#include <chrono>
#include <future>
#include <vector>

#include "worker/engine/train/gang.h"
#include "worker/engine/train/optimizer.h"

namespace traind::engine {

// Takes and restores checkpoints. Rank 0 copies the state to the host, and writes that copy on
// another thread while training goes on. Every rank makes the same calls.
class Checkpointer {
 public:
  Checkpointer(const RankTask& task, Gang& gang, Observer& observer);

  // Gives every rank the state from before the task's first step. A checkpoint that was made with
  // other data or another base is bad input.
  absl::Status Restore(const Optimizer& optimizer);
  // Takes a checkpoint if one is due. One that the job asked for by its step waits for the one
  // before; one that is due by the clock is put off instead.
  void AfterStep(const StepReport& report, const Optimizer& optimizer);

 private:
  using Clock = std::chrono::steady_clock;

  absl::Status Read(int64_t elements);
  bool IsDue(const StepReport& report) const;

  const RankTask& task_;
  Gang& gang_;
  Observer& observer_;
  // Resident from the start, so that a shortage of memory shows before step 1. Empty above rank 0.
  std::vector<float> copy_;
  Clock::time_point last_time_ = Clock::now();
  // Its destructor waits for the file.
  std::future<void> writing_;
};

}  // namespace traind::engine

#endif  // TRAIND_WORKER_ENGINE_TRAIN_CHECKPOINTER_H_
