#ifndef TRAIND_WORKER_ENGINE_OPS_CPU_NF4_OPS_H_
#define TRAIND_WORKER_ENGINE_OPS_CPU_NF4_OPS_H_

#include "worker/engine/ops/cpu/thread_pool.h"
#include "worker/engine/ops/nf4.h"

namespace traind::engine::cpu {

void AddNf4Ops(ThreadPool& pool, Ops& ops);

}  // namespace traind::engine::cpu

#endif  // TRAIND_WORKER_ENGINE_OPS_CPU_NF4_OPS_H_
