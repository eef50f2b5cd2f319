#ifndef TRAIND_WORKER_ENGINE_TRAIN_OPTIMIZER_H_
#define TRAIND_WORKER_ENGINE_TRAIN_OPTIMIZER_H_

#include <array>
#include <vector>

#include "worker/engine/decoder/adapters.h"
#include "worker/engine/task.h"

namespace traind::engine {

// The rate of a step, counted from 1, as transformers' schedules give it.
double LearningRateAt(const TrainOptions& options, int64_t step);

// What one update measured. Squares come in pairs: an adapter's A, then its B.
struct UpdateMeasures {
  float loss_sum = 0;

  float suspend_votes = 0;
  std::vector<float> grad_squares, delta_squares;
  // Of each adapter's B·A, after the update.
  std::vector<float> product_squares;
};

// AdamW over the flat adapters.
class Optimizer {
 public:
  Optimizer(const Adapters& adapters, const TrainOptions& options, Device& device, const Ops& ops);

  // Clips, applies and clears the summed gradients, unless they are not finite. Its one download is
  // the only time that a step waits for the device.
  UpdateMeasures Update(int64_t step);

  // All that one step leaves to the next: the adapters' values, and their two moments.
  std::array<Matrix, 3> state() const;

 private:
  const Adapters& adapters_;
  const TrainOptions& options_;
  Device& device_;
  const Ops& ops_;
  std::vector<Segment> segments_;
  Buffer device_segments_, first_moments_, second_moments_, measures_;
};

}  // namespace traind::engine

#endif  // TRAIND_WORKER_ENGINE_TRAIN_OPTIMIZER_H_
