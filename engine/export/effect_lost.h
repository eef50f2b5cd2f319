#ifndef TRAIND_ENGINE_EXPORT_EFFECT_LOST_H_
#define TRAIND_ENGINE_EXPORT_EFFECT_LOST_H_

#include "engine/export/streamed_model.h"

namespace traind::engine {

// Leaves in `values`, whole rows of the named tensor, what a file would give back for them.
using WeightRounder = absl::FunctionRef<void(const std::string& name, std::span<float> values)>;

// The share of an adapter's effect that is lost when the `merged` weights are rounded.
// The effect is the change that it makes to the base's log-probability of each token of `rows`, or
// of seeded ids if there are none. What survives is the rounded model's change, projected on that.
// So rounding's noise, which any model in that dtype has, counts only where it drowns the effect.
absl::StatusOr<double> EffectLost(const ModelConfig& model, WeightReader base, WeightReader merged,
                                  WeightRounder round, TokenRows rows, int threads);

}  // namespace traind::engine

#endif  // TRAIND_ENGINE_EXPORT_EFFECT_LOST_H_
