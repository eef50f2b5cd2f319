#include "engine/train/step_report.h"

#include <algorithm>
#include <cmath>

#include "common/status_macros.h"
#include "engine/parallel/host_messages.h"
#include "model/adapters/expert_adapters.h"

namespace traind::engine {
namespace {

bool NotFinite(float value) { return !std::isfinite(value); }

// The sum over a target's A, B and any magnitudes.
float SquaresOfTarget(const LoraConfig& lora, const std::vector<float>& squares, size_t target) {
  const float of_factors = squares[2 * target] + squares[2 * target + 1];
  return lora.use_dora ? of_factors + squares[2 * lora.targets.size() + target] : of_factors;
}

absl::StatusOr<std::string> FindNonFiniteLoss(const Run& run, std::span<const Batch> batches) {
  const ModelConfig& model = run.task.request.model;
  int first = model.num_layers();
  for (const Batch& batch : batches) {
    ASSIGN_OR_RETURN(const auto layer, run.engine.FirstNonFiniteLayer(run.adapter, batch));
    first = std::min(first, layer.value_or(first));
  }
  ASSIGN_OR_RETURN(const auto firsts, CollectFromAll(run.context.device, run.context.ranks, first));
  first = static_cast<int>(std::ranges::min(firsts));
  if (first == model.num_layers()) return "the loss, from the last layer (lm_head) on,";
  return absl::StrCat("the loss, from the output of layer ", NumberOfLayer(model, first), " on,");
}

}  // namespace

std::vector<double> BaseNormsOf(const Run& run) {
  const ModelConfig& model = run.task.request.model;
  std::vector<double> norms;
  for (const ModuleId id : run.task.request.lora.targets) {
    const bool is_embedding = id.module == Module::kHead && model.tied;
    double& norm = norms.emplace_back();
    for (const AdaptedWeight& weight : WeightsOf(model, id)) {
      norm = std::hypot(
          norm, run.context.base_norms.at(is_embedding ? EmbeddingName(model) : weight.name));
    }
  }
  return norms;
}

std::vector<ModuleDelta> DeltasOf(const LoraConfig& lora, std::span<const double> base_norms,
                                  const Measures& measures) {
  std::vector<ModuleDelta> deltas;
  for (size_t i = 0; const ModuleId id : lora.targets) {
    const float norm =
        std::abs(lora.RankOf(id).scale()) * std::sqrt(std::max(0.f, measures.product_squares[i]));
    deltas.push_back({id, std::sqrt(measures.delta_squares[2 * i]),
                      std::sqrt(measures.delta_squares[2 * i + 1]), norm,
                      base_norms[i] > 0 ? static_cast<float>(norm / base_norms[i]) : 0,
                      std::sqrt(SquaresOfTarget(lora, measures.grad_squares, i))});
    ++i;
  }
  return deltas;
}

// One bad value soon spreads to every gradient, so its origin is looked for in the order of the
// step: forward from the first layer, then backward from the last, then in the update.
absl::StatusOr<std::string> FindNonFinite(const Run& run, std::span<const Batch> batches,
                                          const Measures& measures) {
  const LoraConfig& lora = run.task.request.lora;
  const std::vector<ModuleId>& targets = lora.targets;
  const ModelConfig& model = run.task.request.model;
  const auto name = [&](std::string_view what, size_t target) {
    if (target >= targets.size()) return absl::StrCat(what, " the trainable tokens");
    return absl::StrCat(what, " layer ", NumberOfLayer(model, targets[target].layer), " (",
                        PathOf(model, targets[target]), ")");
  };
  if (NotFinite(measures.loss_sum)) return FindNonFiniteLoss(run, batches);
  for (size_t i = targets.size(); i-- > 0;) {
    if (NotFinite(SquaresOfTarget(lora, measures.grad_squares, i)))
      return name("the gradient of", i);
  }
  if (std::ranges::any_of(measures.grad_squares, NotFinite)) {
    return name("the gradient of", targets.size());
  }
  for (size_t i = 0; i < targets.size(); ++i) {
    if (NotFinite(SquaresOfTarget(lora, measures.delta_squares, i) + measures.product_squares[i])) {
      return name("the updated adapter of", i);
    }
  }
  return std::ranges::any_of(measures.delta_squares, NotFinite)
             ? name("the update of", targets.size())
             : "";
}

}  // namespace traind::engine
