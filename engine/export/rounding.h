#ifndef TRAIND_ENGINE_EXPORT_ROUNDING_H_
#define TRAIND_ENGINE_EXPORT_ROUNDING_H_

#include <string_view>

#include "engine/entry_points.h"
#include "engine/export/effect_lost.h"

// How every merge judges what its dtype loses, whichever format it is written in.
namespace traind::engine {

struct NarrowDType {
  std::string_view name;
  // The user chose it, so it is never widened.
  bool is_named = false;
  // The job's key that does so.
  std::string_view key;
  WeightRounder round;
};

// Gives the effect that is lost; or else, in `widened`, why fp32 must be written instead.
absl::StatusOr<MergeOutcome> JudgeRounding(const MergeTask& task, const ModelConfig& model,
                                           WeightReader base, WeightReader merged,
                                           const NarrowDType& dtype);

// Sums of squares, over the weights that the adapter changes.
class RoundingError {
 public:
  void Add(float base, float exact, float found) {
    const double update = exact - base, error = found - exact;
    update_ += update * update;
    if (update != 0) error_ += error * error;
  }
  // As MergeOutcome::update_lost.
  double ShareOfUpdate() const;

 private:
  double update_ = 0;
  double error_ = 0;
};

}  // namespace traind::engine

#endif  // TRAIND_ENGINE_EXPORT_ROUNDING_H_
