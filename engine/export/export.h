#ifndef TRAIND_ENGINE_EXPORT_EXPORT_H_
#define TRAIND_ENGINE_EXPORT_EXPORT_H_

#include <vector>

#include "absl/status/status.h"
#include "engine/reports.h"
#include "engine/task.h"

namespace traind::engine {

// The live model at the end of a run.
struct TrainedAdapter {
  std::vector<float> values;
  // The most that it changes the base's loss on a probe's tokens.
  float change = 0;
  // Whether any step had a learning rate above zero.
  bool was_updated = false;
  int64_t last_step = 0;
  // The base's values of the trained rows, in their flat order.
  std::vector<float> base_rows;
};

// Writes adapter/ and, where the task asks, merged/ and gguf/, and checks each by opening it again.
absl::Status Export(const RankTask& task, DType base_dtype, const TrainedAdapter& trained,
                    Observer& observer);

// That the adapter in `folder` is the live one, and is not the base.
absl::Status CheckExport(const Path& folder, const PlanRequest& request,
                         const TrainedAdapter& trained, Observer& observer);

}  // namespace traind::engine

#endif  // TRAIND_ENGINE_EXPORT_EXPORT_H_
