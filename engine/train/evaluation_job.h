#ifndef TRAIND_ENGINE_TRAIN_EVALUATION_JOB_H_
#define TRAIND_ENGINE_TRAIN_EVALUATION_JOB_H_

#include "engine/train/run.h"

namespace traind::engine {

// The whole run of a job that trains nothing: the loss of its evaluation rows, and then a
// prediction for each. It leaves out what earlier attempts have reported, so it needs no
// checkpoint. The ranks have parted by its end.
absl::Status RunEvaluation(Run& run);

}  // namespace traind::engine

#endif  // TRAIND_ENGINE_TRAIN_EVALUATION_JOB_H_
