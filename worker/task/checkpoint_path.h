#ifndef TRAIND_WORKER_TASK_CHECKPOINT_PATH_H_
#define TRAIND_WORKER_TASK_CHECKPOINT_PATH_H_

#include "absl/strings/str_cat.h"
#include "common/file.h"
#include "traind/v1/rank.pb.h"

namespace traind {

// Where a rank leaves a checkpoint for its worker. An attempt may take several of step 0, and must
// not write one over another that is being uploaded.
inline Path CheckpointPath(const v1::RankOrder& order, const v1::Step& step) {
  return Path(order.checkpoint_folder()) /
         (step.step() > 0 ? absl::StrCat(step.step())
                          : absl::StrCat("0.", step.time().seconds(), ".", step.time().nanos()));
}

}  // namespace traind

#endif  // TRAIND_WORKER_TASK_CHECKPOINT_PATH_H_
