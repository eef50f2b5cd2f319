#ifndef TRAIND_WORKER_ENGINE_OPS_REFERENCE_REFERENCE_OPS_H_
#define TRAIND_WORKER_ENGINE_OPS_REFERENCE_REFERENCE_OPS_H_

#include "worker/engine/ops/ops.h"
#include "worker/plan/plan.h"

namespace traind::engine {

// The plain ATen twins, for memory on the CPU or on the calling thread's GPU. Their temporaries
// are bounded, whatever the number of tokens.
Ops ReferenceOps(DeviceKind device, int threads);

}  // namespace traind::engine

#endif  // TRAIND_WORKER_ENGINE_OPS_REFERENCE_REFERENCE_OPS_H_
