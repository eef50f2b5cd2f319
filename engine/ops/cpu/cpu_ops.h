#ifndef TRAIND_ENGINE_OPS_CPU_CPU_OPS_H_
#define TRAIND_ENGINE_OPS_CPU_CPU_OPS_H_

#include <string>

#include "engine/ops/cpu/thread_pool.h"
#include "engine/ops/ops.h"

namespace traind::engine {

// The best vector instructions that this CPU has, such as "AVX2".
std::string CpuVectorTarget();
// Whether it multiplies bf16 pairs faster than fp32 values, as AMD's do from Zen 4 on.
bool CpuHasBf16Products();

// The fused ops for those instructions. `pool` must outlive them. With `bf16_products`, a product
// with bf16 weights rounds its other factor to bf16 too, and attention rounds where it may.
// Without, weights are widened and nothing is rounded.
Ops CpuOps(ThreadPool& pool, bool bf16_products);

namespace cpu {

// Each sets its own entries of the table.
void AddMultiply(ThreadPool& pool, bool bf16_products, Ops& ops);
void AddAttention(ThreadPool& pool, bool bf16_products, Ops& ops);
void AddCachedAttention(ThreadPool& pool, bool bf16_products, Ops& ops);
void AddShortConv(ThreadPool& pool, Ops& ops);
void AddDeltaRule(ThreadPool& pool, Ops& ops);
void AddCachedDeltaRule(ThreadPool& pool, Ops& ops);
void AddChooseTokens(ThreadPool& pool, Ops& ops);
void AddRowOps(ThreadPool& pool, Ops& ops);
void AddMlpOps(ThreadPool& pool, Ops& ops);
void AddLossOps(ThreadPool& pool, Ops& ops);
void AddOptimizerOps(ThreadPool& pool, Ops& ops);
void AddAdafactor(ThreadPool& pool, Ops& ops);
void AddDora(ThreadPool& pool, Ops& ops);

}  // namespace cpu
}  // namespace traind::engine

#endif  // TRAIND_ENGINE_OPS_CPU_CPU_OPS_H_
