#ifndef TRAIND_MODEL_ADAPTERS_EXPERT_ADAPTERS_H_
#define TRAIND_MODEL_ADAPTERS_EXPERT_ADAPTERS_H_

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "model/adapters/lora.h"

// Adapters on experts. transformers holds a block's experts as two stacks, which PEFT adapts as
// `target_parameters`: each expert has its own A and B, and its gate and up share theirs.
namespace traind {

// A tensor of the checkpoint that an adapter changes.
struct AdaptedWeight {
  std::string name;
  // Which of a stack's adapters it takes, and from which row of B.
  int expert = 0;
  int64_t first_row = 0;
};

// One, unless the module is a stack.
std::vector<AdaptedWeight> WeightsOf(const ModelConfig& model, ModuleId id);

// The module under which PEFT saves the adapter's factors.
std::string SavedPathOf(const ModelConfig& model, const std::vector<ModuleId>& targets,
                        ModuleId id);

// A row of our B is a [experts, r] matrix, so that each expert's B is a view. PEFT's is
// [r, experts]. These convert whole rows in place.
void ToPeftColumns(const AdapterSlot& slot, std::span<float> rows_of_b);
void FromPeftColumns(const AdapterSlot& slot, std::span<float> rows_of_b);

// Whether any target takes dropout. Bare parameters take none, as in PEFT.
bool TakesDropout(const ModelConfig& model, const LoraConfig& lora);
// With DoRA, the first target that is a bare parameter. PEFT could not load such an adapter.
std::optional<ModuleId> FindDoraOnParameter(const ModelConfig& model, const LoraConfig& lora);

}  // namespace traind

#endif  // TRAIND_MODEL_ADAPTERS_EXPERT_ADAPTERS_H_
