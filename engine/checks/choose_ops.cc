#include "engine/checks/choose_ops.h"

#include <algorithm>
#include <functional>
#include <optional>

#include "absl/strings/str_join.h"
#include "common/status_macros.h"
#include "engine/checks/check_reporter.h"
#include "engine/ops/cpu/cpu_ops.h"
#include "engine/ops/reference/reference_ops.h"
#include "engine/parallel/host_messages.h"

namespace traind::engine {
namespace {

#define TRAIND_NAME_OP(name, Args) #name,
constexpr std::string_view kOpNames[] = {TRAIND_FOR_EACH_OP(TRAIND_NAME_OP)};
#undef TRAIND_NAME_OP

TwinForms FormsOf(const PlanRequest& request, const LayerConfig& layer, const Plan& plan) {
  const ModelConfig& model = request.model;
  const Names& names = model.names;
  const bool attends = !layer.delta_net, routes = layer.experts > 0;
  return {.rms_norm = model.norm != NormKind::kLayer,
          .layer_norm = model.norm == NormKind::kLayer,
          .norm_weight_offset = model.norm == NormKind::kRmsPlusOne ? 1.f : 0.f,
          .weightless_norm = model.value_norm,
          .activation = model.activation,
          .gated = !NameOf(model, Module::kGate).empty(),
          .gates_attention = attends && model.gated_attention,
          .layer_input = model.layer_input_size,
          .scales = !names.layer_scale.empty(),
          .attends = attends,
          .sinks = !names.sinks.empty(),
          .rotated = layer.rope == kNoRope ? layer.head_dim
                                           : 2 * std::ssize(model.ropes[layer.rope].frequencies),
          .scales_scores = model.attention_scale > 0,
          .caps_scores = model.attention_cap > 0,
          .caps_logits = model.logit_cap > 0,
          .experts = layer.experts,
          .experts_per_token = model.experts_per_token,
          .expert_scales = routes && !names.expert_scales.empty(),
          .row_factors = routes && (model.mlp_bias || !names.shared_gate.empty()),
          .packed = plan.quantization != Quantization::kNone,
          .trains = !request.forward_only,
          .dora = request.lora.use_dora};
}

// Two value heads, which share a key head if the model's do.
DeltaNetConfig FewHeadsOf(const std::optional<DeltaNetConfig>& net) {
  if (!net) return {};
  return {net->value_heads > net->key_heads ? 1 : 2, 2, net->key_dim, net->value_dim,
          net->conv_width};
}

// Large enough to cross every blocking boundary in the kernels. A GPU picks its kernel by a row's
// width, so there the hidden size is the model's own.
TwinShapes ShapesFor(const PlanRequest& request, const LayerConfig& layer, const Plan& plan) {
  const ModelConfig& model = request.model;
  // Attention is compared both with this window and with none, so one serves all layers.
  const int64_t window = std::ranges::max(model.layers, {}, &LayerConfig::window).window;
  const bool on_cpu = request.device == DeviceKind::kCpu;
  const int64_t kv_heads = std::min<int64_t>(layer.kv_heads, 2);
  return {.weight_dtype = plan.base_dtype,
          .activation_dtype = plan.activation_dtype,
          .lengths = {1, 12, 261},
          .hidden = on_cpu ? std::min<int64_t>(model.hidden_size, 800) : model.hidden_size,
          .intermediate = std::min<int64_t>(std::max(layer.intermediate_size, layer.expert_size),
                                            on_cpu ? 200 : 1024),
          .heads = kv_heads * std::min<int64_t>(layer.heads / layer.kv_heads, on_cpu ? 2 : 8),
          .kv_heads = kv_heads,
          .head_dim = layer.head_dim,
          .window = std::min<int64_t>(window, 100),
          .vocab_slice = std::min<int64_t>(model.vocab_size, on_cpu ? 200 : 4096),
          .r = request.lora.r,
          .bf16_products = on_cpu && CpuHasBf16Products(),
          .forms = FormsOf(request, layer, plan),
          // Three deep, and branching within bf16 pairs.
          .forest = {{61, 50, 21, 1, 3}, {-1, 44, 100, 116, -1}},
          .delta_net = FewHeadsOf(layer.delta_net)};
}

std::vector<TwinMismatch> Mismatches(Device& device, const Ops& fused, const Ops& twins,
                                     const TwinShapes& shapes, KnownMismatches* known) {
  if (known == nullptr) return CompareWithTwins(device, fused, twins, shapes);
  const auto found = std::ranges::find(*known, shapes, &KnownMismatches::value_type::first);
  if (found != known->end()) return found->second;
  return known->emplace_back(shapes, CompareWithTwins(device, fused, twins, shapes)).second;
}

}  // namespace

absl::StatusOr<ChosenOps> ChooseOps(const PlanRequest& request, const Plan& plan, int threads,
                                    Device& device, Collectives& ranks, Observer& observer,
                                    KnownMismatches* known) {
  const CheckReporter reporter{observer, kKernelsCheck};
  const Ops twins = ReferenceOps(device.kind(), threads);
  if (request.reference_ops) {
    RETURN_IF_ERROR(reporter.Pass("train.kernels is reference, so no fused op runs"));
    return ChosenOps{twins};
  }
  ChosenOps chosen{device.FusedOps()};
  std::vector<TwinShapes> compared;
  uint64_t differing = 0;
  for (const LayerConfig& layer : request.model.layers) {
    const TwinShapes shapes = ShapesFor(request, layer, plan);
    if (std::ranges::count(compared, shapes) > 0) continue;
    compared.push_back(shapes);
    for (const auto& [op, detail] : Mismatches(device, chosen.ops, twins, shapes, known)) {
      differing |= uint64_t{1} << (std::ranges::find(kOpNames, op) - kOpNames);
      observer.OnWarning(absl::StrCat("the fused ", op, " on ", device.Describe(), " ", detail));
    }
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

  const auto used = std::ranges::count_if(kOpNames, [&](std::string_view op) {
    return std::ranges::any_of(compared, std::bind_front(IsUsed, op));
  });
  RETURN_IF_ERROR(
      chosen.fallbacks.empty()
          ? reporter.Pass(absl::StrCat("all ", used, " fused ops match their twins"))
          : reporter.Warn(absl::StrCat("these fused ops differ from their twins, which will run "
                                       "instead, more slowly: ",
                                       absl::StrJoin(chosen.fallbacks, ", "))));
  return chosen;
}

}  // namespace traind::engine
