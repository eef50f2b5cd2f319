#ifndef TRAIND_ENGINE_CORE_OPTIMIZER_H_
#define TRAIND_ENGINE_CORE_OPTIMIZER_H_

#include <vector>

#include "engine/stages/adapter.h"

namespace traind::engine {

struct OptimizerSpec {
  // Or else AdamW.
  bool adafactor = false;
  // Of each B's learning rate to its A's. As in PEFT, magnitudes have B's.
  float loraplus_ratio = 1;
  // Of each trained row's learning rate to the step's, in their flat order. Empty is all 1.
  std::vector<float> row_rates;
};

struct OptimizerArgs {
  // From 1.
  int64_t step = 1;
  float learning_rate = 0;
  float weight_decay = 0;
  // 0 turns clipping off.
  float max_grad_norm = 0;
  // Adafactor has none.
  AdamSettings adam;
};

// What one step measured, over all ranks. Squares come in pairs, a module's A and then its B. With
// DoRA each module's magnitudes follow, and then any trained rows.
struct Measures {
  // Over the targets since the step before, without their weights.
  float loss_sum = 0;
  float hit_sum = 0;
  float votes = 0;
  std::vector<float> grad_squares, delta_squares;
  // Of each module's B·A, after the update.
  std::vector<float> product_squares;
};

// AdamW or Adafactor over a flat adapter.
class Optimizer {
 public:
  Optimizer(Adapter& adapter, const OptimizerSpec& spec, Device& device, const Ops& ops);

  // Clips, applies and clears the summed gradients, unless they are not finite. Its one download is
  // the only time that a step without experts waits for the device.
  Measures Update(const OptimizerArgs& args);
  Matrix moments() const { return moments_; }

 private:
  void AddSegments(const OptimizerSpec& spec);
  void Apply(const OptimizerArgs& args, const Segments& segments, const Matrix& grad_squares,
             const Matrix& delta_squares);
  // In the order of `by_rank_`.
  void MeasureProducts(const Matrix& out) const;

  Adapter& adapter_;
  bool adafactor_;
  Device& device_;
  const Ops& ops_;
  std::vector<Segment> segments_;
  // The slots' numbers by rising rank, and their segments in that order.
  std::vector<size_t> by_rank_;
  std::vector<Segment> ranked_segments_;
  // As AdafactorArgs has them.
  std::vector<int32_t> shapes_;
  Buffer device_segments_, device_ranked_segments_, device_shapes_, moment_memory_, measures_;
  Matrix moments_;
};

}  // namespace traind::engine

#endif  // TRAIND_ENGINE_CORE_OPTIMIZER_H_
