#ifndef TRAIND_ENGINE_TRAIN_INITIAL_VALUES_H_
#define TRAIND_ENGINE_TRAIN_INITIAL_VALUES_H_

#include <vector>

#include "absl/status/statusor.h"
#include "engine/task.h"

namespace traind::engine {

// What rank 0 starts the job's adapter from: the values of the adapter in `folder`, or fresh ones
// where that is empty. Trained rows that it lacks keep `base_rows`. Other ranks get none.
absl::StatusOr<std::vector<float>> InitialValues(const RankTask& task, const Path& folder,
                                                 const std::vector<float>& base_rows);

}  // namespace traind::engine

#endif  // TRAIND_ENGINE_TRAIN_INITIAL_VALUES_H_
