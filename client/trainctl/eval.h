#ifndef TRAIND_CLIENT_TRAINCTL_EVAL_H_
#define TRAIND_CLIENT_TRAINCTL_EVAL_H_

#include "client/trainctl/session.h"

namespace traind::trainctl {

// For `resume`: sees a paused private evaluation to its end. `out` is empty where it had no --out.
absl::Status ResumeEvaluation(Session& session, const v1::Job& job, const Path& out,
                              const Arguments& arguments);

}  // namespace traind::trainctl

#endif  // TRAIND_CLIENT_TRAINCTL_EVAL_H_
