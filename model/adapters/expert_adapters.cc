#include "model/adapters/expert_adapters.h"

#include <algorithm>

#include "model/adapters/target_names.h"

namespace traind {
namespace {

// `values` holds matrices of [rows, cols], end to end.
void TransposeEach(std::span<float> values, int64_t rows, int64_t cols) {
  if (rows == 1 || cols == 1) return;
  std::vector<float> before(rows * cols);
  for (; !values.empty(); values = values.subspan(before.size())) {
    std::ranges::copy(values.first(before.size()), before.begin());
    for (int64_t i = 0; i < rows * cols; ++i) values[i % cols * rows + i / cols] = before[i];
  }
}

}  // namespace

std::vector<AdaptedWeight> WeightsOf(const ModelConfig& model, ModuleId id) {
  if (!IsStack(id.module)) return {{WeightName(model, id)}};
  std::vector<AdaptedWeight> weights;
  for (int expert = 0; expert < model.layers[id.layer].experts; ++expert) {
    for (int64_t first_row = 0; TensorSpec& part : TensorsOfExpert(model, id, expert).weights) {
      weights.push_back({std::move(part.name), expert, first_row});
      first_row += part.shape.front();
    }
  }
  return weights;
}

// PEFT wraps the stacks' module once for each stack, and gate_up_proj's wrapper is the inner one.
std::string SavedPathOf(const ModelConfig& model, const std::vector<ModuleId>& targets,
                        ModuleId id) {
  std::string path = PathOf(model, id);
  if (!IsStack(id.module)) return path;
  path.erase(path.rfind('.'));
  const bool is_inner =
      id.module == Module::kExpertsGateUp &&
      std::ranges::binary_search(targets, ModuleId{id.layer, Module::kExpertsDown});
  return is_inner ? path + ".base_layer" : path;
}

void ToPeftColumns(const AdapterSlot& slot, std::span<float> rows_of_b) {
  TransposeEach(rows_of_b, slot.stacked, slot.r / slot.stacked);
}

void FromPeftColumns(const AdapterSlot& slot, std::span<float> rows_of_b) {
  TransposeEach(rows_of_b, slot.r / slot.stacked, slot.stacked);
}

bool TakesDropout(const ModelConfig& model, const LoraConfig& lora) {
  return std::ranges::any_of(lora.targets,
                             [&](ModuleId id) { return !IsBareParameter(model, id.module); });
}

std::optional<ModuleId> FindDoraOnParameter(const ModelConfig& model, const LoraConfig& lora) {
  for (const ModuleId id : lora.targets) {
    if (lora.use_dora && IsBareParameter(model, id.module)) return id;
  }
  return std::nullopt;
}

}  // namespace traind
