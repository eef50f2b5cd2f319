#include "engine/ops/cpu/cpu_ops.h"

#include <hwy/targets.h>

#include "engine/ops/cpu/expand.h"

namespace traind::engine {
namespace {

// Better targets have lower bits.
int64_t BestTarget() {
  const int64_t usable = hwy::SupportedTargets() & HWY_TARGETS;
  return usable & -usable;
}

}  // namespace

std::string CpuVectorTarget() { return hwy::TargetName(BestTarget()); }

// Intel's CPUs have the instruction too, but by their published rates it is slower than fp32.
bool CpuHasBf16Products() { return BestTarget() == HWY_AVX3_ZEN4; }

Ops CpuOps(ThreadPool& pool, bool bf16_products) {
  Ops ops;
  cpu::AddMultiply(pool, bf16_products, ops);
  cpu::AddAttention(pool, bf16_products, ops);
  cpu::AddCachedAttention(pool, bf16_products, ops);
  cpu::AddShortConv(pool, ops);
  cpu::AddDeltaRule(pool, ops);
  cpu::AddCachedDeltaRule(pool, ops);
  cpu::AddChooseTokens(pool, ops);
  cpu::AddRowOps(pool, ops);
  cpu::AddMlpOps(pool, ops);
  cpu::AddLossOps(pool, ops);
  cpu::AddOptimizerOps(pool, ops);
  cpu::AddAdafactor(pool, ops);
  cpu::AddDora(pool, ops);
  cpu::AddExpand(pool, ops);
  return ops;
}

}  // namespace traind::engine
