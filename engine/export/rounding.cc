#include "engine/export/rounding.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "absl/strings/str_format.h"
#include "common/bytes.h"
#include "common/status_macros.h"

namespace traind::engine {
namespace {

// Shares of the adapter's effect: worth twice the bytes to keep, and too much to lose even in a
// dtype that the user named. An adapter loses less on its own rows than on ordinary text.
constexpr double kNotableLoss = 0.1;
constexpr double kRuinousLoss = 0.25;

}  // namespace

absl::StatusOr<MergeOutcome> JudgeRounding(const MergeTask& task, const ModelConfig& model,
                                           WeightReader base, WeightReader merged,
                                           const NarrowDType& dtype) {
  if (dtype.name == NameOf(DType::kF32)) return MergeOutcome();
  ASSIGN_OR_RETURN(const double lost,
                   EffectLost(model, base, merged, dtype.round, task.probe_rows, task.threads));
  // A job's disk was checked before training, but only for the narrow form.
  const int64_t bytes = 4 * CountParameters(model);
  const bool may_widen =
      !dtype.is_named &&
      std::cmp_greater(std::filesystem::space(task.output_folder.parent_path()).available, bytes);
  if (lost <= (may_widen ? kNotableLoss : kRuinousLoss)) return MergeOutcome{.effect_lost = lost};
  const std::string cause = absl::StrFormat(
      "rounding to %s would lose %.0f%% of the adapter's effect on the model's outputs", dtype.name,
      100 * lost);
  if (may_widen) return MergeOutcome{.widened = cause};
  if (dtype.is_named) {
    return absl::DataLossError(
        absl::StrCat(cause, ". Merge in fp32, with `", dtype.key,
                     ": fp32` or `trainctl merge --dtype fp32`, or serve the adapter unmerged"));
  }
  return absl::DataLossError(
      absl::StrCat(cause, ", and the disk has no room for ", FormatBytes(bytes),
                   " in fp32. Run `trainctl merge` where there is, or serve the adapter unmerged"));
}

double RoundingError::ShareOfUpdate() const {
  return update_ > 0 ? std::min(1.0, std::sqrt(error_ / update_)) : 0;
}

}  // namespace traind::engine
