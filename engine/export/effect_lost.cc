#include "engine/export/effect_lost.h"

#include <algorithm>
#include <cmath>

#include "common/random.h"
#include "common/status_macros.h"

namespace traind::engine {
namespace {

TokenRows SeededRows(int64_t vocab_size) {
  TokenRows rows(4, std::vector<int32_t>(32));
  for (uint64_t place = 0; std::vector<int32_t>& row : rows) {
    for (int32_t& id : row) id = static_cast<int32_t>(Mix(1, place++) % vocab_size);
  }
  return rows;
}

}  // namespace

absl::StatusOr<double> EffectLost(const ModelConfig& model, WeightReader base, WeightReader merged,
                                  WeightRounder round, TokenRows rows, int threads) {
  if (rows.empty()) rows = SeededRows(model.vocab_size);
  const auto rounded = [&](const std::string& name, int64_t first, std::span<float> values) {
    const absl::Status status = merged(name, first, values);
    round(name, values);
    return status;
  };
  ASSIGN_OR_RETURN(const std::vector<float> before, StreamedLogProbs(model, base, rows, threads));
  ASSIGN_OR_RETURN(const std::vector<float> exact, StreamedLogProbs(model, merged, rows, threads));
  ASSIGN_OR_RETURN(const std::vector<float> found, StreamedLogProbs(model, rounded, rows, threads));
  double whole = 0, kept = 0;
  for (size_t i = 0; i < before.size(); ++i) {
    const double effect = exact[i] - before[i];
    whole += effect * effect;
    kept += effect * (found[i] - before[i]);
  }
  if (!std::isfinite(whole)) {
    return absl::DataLossError("the base's output with this adapter is not finite");
  }
  if (whole == 0) return 0;
  // Weights may overflow fp16.
  return std::isfinite(kept) ? std::min(1.0, std::abs(1 - kept / whole)) : 1;
}

}  // namespace traind::engine
