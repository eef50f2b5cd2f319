#include "worker/engine/checks/choose_ops.h"

#include <algorithm>

#include "absl/strings/str_join.h"
#include "common/status_macros.h"
#include "worker/engine/checks/twin_check.h"
#include "worker/engine/checks/verdict.h"
#include "worker/engine/ops/cpu/cpu_ops.h"
#include "worker/engine/ops/reference/reference_ops.h"
#include "worker/engine/parallel/host_messages.h"

namespace traind::engine {
namespace {

#define TRAIND_NAME_OP(name, Args) #name,
constexpr std::string_view kOpNames[] = {TRAIND_FOR_EACH_OP(TRAIND_NAME_OP)};
#undef TRAIND_NAME_OP

// Large enough to cross every blocking boundary in the kernels. A GPU picks its kernel by a row's
// width, so there the hidden size is the model's own.
TwinShapes ShapesFor(const PlanRequest& request, const Plan& plan) {
  const ModelConfig& model = request.model;
  const bool on_cpu = request.device == DeviceKind::kCpu;
  const int64_t kv_heads = std::min<int64_t>(model.kv_heads, 2);
  return {.weight_dtype = plan.base_dtype,
          .activation_dtype = plan.activation_dtype,
          .lengths = {1, 12, 261},
          .hidden = on_cpu ? std::min<int64_t>(model.hidden_size, 800) : model.hidden_size,
          .intermediate = std::min<int64_t>(model.intermediate_size, on_cpu ? 200 : 1024),
          .heads = kv_heads * std::min<int64_t>(model.heads / model.kv_heads, on_cpu ? 2 : 8),
          .kv_heads = kv_heads,
          .head_dim = model.head_dim,
          .window = std::min<int64_t>(std::ranges::max(model.windows), 100),
          .vocab_slice = std::min<int64_t>(model.vocab_size, on_cpu ? 200 : 4096),
          .r = request.lora.r,
          .bf16_products = on_cpu && CpuHasBf16Products()};
}

}  // namespace

absl::StatusOr<ChosenOps> ChooseOps(const PlanRequest& request, const Plan& plan, int threads,
                                    Device& device, Collectives& ranks, Observer& observer) {
  const Verdict verdict{observer, kKernelsCheck};
  const Ops twins = ReferenceOps(device.kind(), threads);
  if (request.reference_ops) {
    RETURN_IF_ERROR(verdict.Pass("train.kernels is reference, so no fused op runs"));
    return ChosenOps{twins};
  }
  ChosenOps chosen{device.FusedOps()};
  uint64_t differing = 0;
  for (const auto& [op, detail] :
       CompareWithTwins(device, chosen.ops, twins, ShapesFor(request, plan))) {
    differing |= uint64_t{1} << (std::ranges::find(kOpNames, op) - kOpNames);
    observer.OnWarning(absl::StrCat("the fused ", op, " on ", device.Describe(), " ", detail));
  }
  ASSIGN_OR_RETURN(const std::vector<uint64_t> all, CollectFromAll(device, ranks, differing));
  for (const uint64_t of_rank : all) differing |= of_rank;
#define TRAIND_REPLACE_OP(name, Args)     \
  if (differing & 1) {                    \
    chosen.ops.name = twins.name;         \
    chosen.fallbacks.emplace_back(#name); \
  }                                       \
  differing >>= 1;
  TRAIND_FOR_EACH_OP(TRAIND_REPLACE_OP)
#undef TRAIND_REPLACE_OP

  RETURN_IF_ERROR(
      chosen.fallbacks.empty()
          ? verdict.Pass(absl::StrCat("all ", std::size(kOpNames), " fused ops match their twins"))
          : verdict.Warn(absl::StrCat("these fused ops differ from their twins, which will run "
                                      "instead, more slowly: ",
                                      absl::StrJoin(chosen.fallbacks, ", "))));
  return chosen;
}

}  // namespace traind::engine
