#ifndef TRAIND_MODEL_ADAPTERS_LORA_H_
#define TRAIND_MODEL_ADAPTERS_LORA_H_

#include <cstdint>
#include <map>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "model/config.h"
#include "model/tensors.h"

namespace traind {

// The rank and alpha of one module's adapter, or of each expert's in a stack.
struct ModuleRank {
  int64_t r = 0;
  double alpha = 0;

  float scale() const { return static_cast<float>(alpha / static_cast<double>(r)); }
  bool operator==(const ModuleRank&) const = default;
};

// Which layers carry adapters, and of what kind. A layer computes W·x + (alpha / r)·B·A·x.
struct LoraConfig {
  int64_t r = 16;
  // For rsLoRA, √r times the alpha that its user gave.
  double alpha = 32;
  double dropout = 0;
  // Sorted, and not empty.
  std::vector<ModuleId> targets;
  // Tokens whose rows of the embedding are replaced by trained ones, by rising id. A tied head
  // shares those rows; another has trained rows of its own only with `head_rows`.
  std::vector<int32_t> tokens;
  bool head_rows = false;
  // The targets that have another r or alpha, as PEFT's rank_pattern and alpha_pattern give them.
  std::map<ModuleId, ModuleRank> own_ranks;
  // DoRA: each row of W + (alpha / r)·B·A is scaled to a trained length, its magnitude.
  bool use_dora = false;

  float scale() const { return ModuleRank{r, alpha}.scale(); }
  ModuleRank RankOf(ModuleId id) const {
    const auto own = own_ranks.find(id);
    return own == own_ranks.end() ? ModuleRank{r, alpha} : own->second;
  }
};

// Every linear layer, in order, with the head last.
std::vector<ModuleId> ListModules(const ModelConfig& model);
// Those whose paths end with `name`, as in PEFT. "all-linear" is all but the head and routers.
std::vector<ModuleId> MatchModules(const ModelConfig& model, const std::string& name);
// What a job's names match. One that matches nothing is refused.
absl::StatusOr<std::vector<ModuleId>> ResolveTargets(const ModelConfig& model,
                                                     const std::vector<std::string>& names);
// Those of `targets` in the blocks with these numbers, and the head.
absl::StatusOr<std::vector<ModuleId>> KeepLayers(const ModelConfig& model,
                                                 std::vector<ModuleId> targets,
                                                 const std::vector<int>& numbers);
// The shortest names that resolve to `targets`.
std::vector<std::string> TargetNames(const ModelConfig& model,
                                     const std::vector<ModuleId>& targets);

// Where one adapter lies in the flat buffer of all: A is [r, in] and B is [out, r].
struct AdapterSlot {
  ModuleId id;
  int64_t in = 0;
  int64_t out = 0;
  int64_t a_offset = 0;
  int64_t b_offset = 0;
  int64_t r = 0;
  // How many adapters it holds, each with an equal part of `r`.
  int32_t stacked = 1;
  float scale = 1;
  // With DoRA: `out` values.
  int64_t magnitude_offset = 0;
};

// The trained rows of the embedding or of the head, one for each of LoraConfig::tokens.
struct TokenSlot {
  bool of_head = false;
  int64_t offset = 0;
  int64_t rows = 0;
  int64_t cols = 0;
};

// All the As in the order of the targets, with no gaps, and then all the Bs. So the As of layers
// that share an input, such as q, k and v, form one matrix. Any magnitudes follow, and trained rows
// come last.
struct AdapterLayout {
  std::vector<AdapterSlot> slots;
  std::vector<TokenSlot> token_slots;
  int64_t elements = 0;
  // How many of those are magnitudes.
  int64_t magnitudes = 0;
};

// For each magnitude the engine keeps this many floats, which follow from it and from its row.
inline constexpr int64_t kFloatsPerMagnitude = 3;

AdapterLayout LayOutAdapters(const ModelConfig& model, const LoraConfig& lora);

// AdamW keeps two numbers for each value, and Adafactor one for each row and each column.
int64_t OptimizerFloats(const AdapterLayout& layout, bool adafactor);

// Makes a row of W + scale·B·A that of a merged DoRA. A row of zeros stays so.
void ScaleToMagnitude(std::span<float> row, float magnitude);

}  // namespace traind

#endif  // TRAIND_MODEL_ADAPTERS_LORA_H_
