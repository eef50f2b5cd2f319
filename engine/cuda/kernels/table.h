#ifndef TRAIND_ENGINE_CUDA_KERNELS_TABLE_H_
#define TRAIND_ENGINE_CUDA_KERNELS_TABLE_H_

#include "engine/cuda/kernels/adafactor.h"
#include "engine/cuda/kernels/add.h"
#include "engine/cuda/kernels/bias.h"
#include "engine/cuda/kernels/cached_attention.h"
#include "engine/cuda/kernels/cached_delta_rule.h"
#include "engine/cuda/kernels/cached_short_conv.h"
#include "engine/cuda/kernels/choose_tokens.h"
#include "engine/cuda/kernels/copy.h"
#include "engine/cuda/kernels/delta_rule_backward.h"
#include "engine/cuda/kernels/dora.h"
#include "engine/cuda/kernels/dropout.h"
#include "engine/cuda/kernels/expand.h"
#include "engine/cuda/kernels/gate.h"
#include "engine/cuda/kernels/loss.h"
#include "engine/cuda/kernels/norm.h"
#include "engine/cuda/kernels/optimizer.h"
#include "engine/cuda/kernels/paths.h"
#include "engine/cuda/kernels/product_norms.h"
#include "engine/cuda/kernels/rope.h"
#include "engine/cuda/kernels/route.h"
#include "engine/cuda/kernels/scale.h"
#include "engine/cuda/kernels/short_conv.h"
#include "engine/cuda/kernels/sinks.h"
#include "engine/cuda/kernels/strip_softmax.h"
#include "engine/ops/ops.h"

namespace traind::engine::kernels {

// Every op. Its attention is that of strip_attention.h.
template <typename Queue>
Ops MakeOps(const Queue& queue, const GemmRunner& run_gemm, const TemporaryAllocator& allocate) {
  const auto run = [queue](const auto& args) { Run(queue, args); };
  Ops ops;
  ops.Multiply = [queue, run_gemm](const MultiplyArgs& args) {
    const GemmPlan plan = PlanGemms(args);
    for (const Gemm& gemm : plan.gemms) run_gemm(gemm);
    if (plan.bias_pass) Run(queue, *plan.bias_pass);
  };
  ops.RmsNorm = run;
  ops.RmsNormBackward = run;
  ops.LayerNorm = run;
  ops.LayerNormBackward = run;
  ops.Rope = run;
  ops.AddSinks = run;
  ops.ShortConv = run;
  ops.ShortConvBackward = run;
  ops.DeltaRule = run;
  ops.DeltaRuleBackward = run;
  ops.Gate = run;
  ops.GateBackward = run;
  ops.Route = run;
  ops.RouteBackward = run;
  ops.SumRows = run;
  ops.Add = run;
  ops.Scale = run;
  ops.Dropout = run;
  ops.Copy = run;
  const StripAttention attention{MakeGatheredPaths(queue, allocate), ops.Multiply, run};
  ops.Attention = attention;
  ops.AttentionBackward = attention;
  ops.SoftmaxSlice = run;
  ops.FinishLoss = run;
  ops.LogitGradient = run;
  ops.SquaredNorms = run;
  ops.AdamW = run;
  ops.Adafactor = run;
  ops.ProductNorms = run;
  ops.Expand = run;
  ops.CachedAttention = [queue, allocate](const CachedAttentionArgs& args) {
    Run(queue, allocate, args);
  };
  ops.CachedShortConv = run;
  ops.CachedDeltaRule = run;
  ops.ChooseTokens = run;
  ops.RowGains = run;
  ops.ScaleColumns = run;
  ops.ScaleColumnsBackward = run;
  return ops;
}

}  // namespace traind::engine::kernels

#endif  // TRAIND_ENGINE_CUDA_KERNELS_TABLE_H_
