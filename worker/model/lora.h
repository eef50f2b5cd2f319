#ifndef TRAIND_WORKER_MODEL_LORA_H_
#define TRAIND_WORKER_MODEL_LORA_H_

#include <cstdint>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "worker/model/config.h"
#include "worker/model/tensors.h"

namespace traind {

// Which layers carry adapters, and of what kind. A layer computes W·x + (alpha / r)·B·A·x.
struct LoraConfig {
  int64_t r = 16;
  double alpha = 32;
  double dropout = 0;
  // Sorted, and not empty.
  std::vector<ModuleId> targets;

  float scale() const { return static_cast<float>(alpha / static_cast<double>(r)); }
};

// Every linear layer, in order, with the head last.
std::vector<ModuleId> ListModules(const ModelConfig& model);
// Matches names as PEFT does: by the end of a module's path, or "all-linear" for every linear
// layer but the head. A name that matches nothing is refused, with the valid ones.
absl::StatusOr<std::vector<ModuleId>> ResolveTargets(const ModelConfig& model,
                                                     const std::vector<std::string>& names);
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
};

// All the As in the order of the targets, with no gaps, and then all the Bs. So the As of layers
// that share an input, such as q, k and v, form one matrix.
struct AdapterLayout {
  std::vector<AdapterSlot> slots;
  int64_t elements = 0;
};

AdapterLayout LayOutAdapters(const ModelConfig& model, const LoraConfig& lora);

}  // namespace traind

#endif  // TRAIND_WORKER_MODEL_LORA_H_
