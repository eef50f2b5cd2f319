#ifndef TRAIND_ENGINE_TRAIN_CHECKPOINTER_H_
#define TRAIND_ENGINE_TRAIN_CHECKPOINTER_H_

#include <chrono>
#include <future>
#include <vector>

#include "engine/train/history.h"
#include "engine/train/run.h"

namespace traind::engine {

// All that one step leaves to the next.
struct RunState {
  const Run& run;
  History& history;
  // Empty but on rank 0 of a run that keeps its best adapter.
  std::span<float> best_values;
};

// Takes and restores checkpoints. Rank 0 copies the state to the host, and writes that copy on
// another thread while training goes on. Every rank makes the same calls.
class Checkpointer {
 public:
  Checkpointer(const RankTask& task, RankContext& context, Observer& observer);

  // Gives every rank the state from before the task's first step. A checkpoint that was made with
  // other data or another base is bad input.
  absl::Status Restore(const RunState& state);
  // Takes a checkpoint if one is due, unless a slow disk is still busy with the one before. Those
  // of step 0 go by the clock.
  void AfterStep(const StepReport& report, const RunState& state);
  // Takes one now, however long the one before needs.
  void Take(const StepReport& report, const RunState& state);

 private:
  using Clock = std::chrono::steady_clock;

  absl::Status Read(std::vector<double>& history);
  bool IsFreeBy(Clock::time_point time) const;

  const RankTask& task_;
  RankContext& context_;
  Observer& observer_;
  // Floats: of the values, of those with the moments, and of all with the best values.
  int64_t elements_, trained_, numbers_;
  // Resident from the start, so that a shortage of memory shows before step 1. Empty where this
  // rank takes no checkpoints.
  std::vector<float> copy_;
  Clock::time_point last_time_ = Clock::now();
  bool passed_over_ = false;
  // Its destructor waits for the file.
  std::future<void> writing_;
};

}  // namespace traind::engine

#endif  // TRAIND_ENGINE_TRAIN_CHECKPOINTER_H_
