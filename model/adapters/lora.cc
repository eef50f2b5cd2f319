#include "model/adapters/lora.h"

#include <algorithm>
#include <cmath>
#include <set>

#include "common/status_macros.h"

namespace traind {

std::vector<ModuleId> ListModules(const ModelConfig& model) {
  std::vector<ModuleId> modules;
  for (int layer = 0; layer < model.num_layers(); ++layer) {
    for (const ModuleId id : ModulesOfLayer(model, layer)) modules.push_back(id);
  }
  modules.push_back(HeadOf(model));
  return modules;
}

absl::StatusOr<std::vector<ModuleId>> KeepLayers(const ModelConfig& model,
                                                 std::vector<ModuleId> targets,
                                                 const std::vector<int>& numbers) {
  const std::set<int> wanted(numbers.begin(), numbers.end());
  std::set<int> unused = wanted;
  std::erase_if(targets, [&](ModuleId id) {
    if (id.module == Module::kHead) return false;
    unused.erase(NumberOfLayer(model, id.layer));
    return !wanted.contains(NumberOfLayer(model, id.layer));
  });
  if (unused.empty()) return targets;
  const int last = NumberOfLayer(model, model.num_layers()) - 1, number = *unused.rbegin();
  if (number > last) return BadInput("there is no layer ", number, "; the model has 0 to ", last);
  return BadInput("layer ", number, " has none of lora.target_modules; leave it out");
}

AdapterLayout LayOutAdapters(const ModelConfig& model, const LoraConfig& lora) {
  AdapterLayout layout;
  for (const ModuleId id : lora.targets) {
    const LinearShape shape = ShapeOf(model, id);
    const ModuleRank rank = lora.RankOf(id);
    const int32_t stacked = IsStack(id.module) ? model.layers[id.layer].experts : 1;
    layout.slots.push_back({.id = id,
                            .in = shape.in,
                            .out = shape.out,
                            .a_offset = layout.elements,
                            .r = rank.r * stacked,
                            .stacked = stacked,
                            .scale = rank.scale()});
    layout.elements += layout.slots.back().r * shape.in;
  }
  for (AdapterSlot& slot : layout.slots) {
    slot.b_offset = layout.elements;
    layout.elements += slot.out * slot.r;
  }
  for (AdapterSlot& slot : layout.slots) {
    slot.magnitude_offset = layout.elements + layout.magnitudes;
    if (lora.use_dora) layout.magnitudes += slot.out;
  }
  layout.elements += layout.magnitudes;
  for (const bool of_head : {false, true}) {
    if (lora.tokens.empty() || (of_head && !lora.head_rows)) continue;
    layout.token_slots.push_back(
        {of_head, layout.elements, std::ssize(lora.tokens), model.hidden_size});
    layout.elements += std::ssize(lora.tokens) * model.hidden_size;
  }
  return layout;
}

int64_t OptimizerFloats(const AdapterLayout& layout, bool adafactor) {
  if (!adafactor) return 2 * layout.elements;
  int64_t floats = 0;
  for (const AdapterSlot& slot : layout.slots) floats += slot.in + slot.out + 2 * slot.r;
  if (layout.magnitudes > 0) floats += std::ssize(layout.slots) + layout.magnitudes;
  for (const TokenSlot& slot : layout.token_slots) floats += slot.rows + slot.cols;
  return floats;
}

void ScaleToMagnitude(std::span<float> row, float magnitude) {
  double squares = 0;
  for (const double value : row) squares += value * value;
  if (squares == 0) return;
  const auto gain = static_cast<float>(magnitude / std::sqrt(squares));
  for (float& value : row) value *= gain;
}

}  // namespace traind
