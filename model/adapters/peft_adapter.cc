#include "model/adapters/peft_adapter.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <memory>
#include <nlohmann/json.hpp>
#include <set>

#include "common/bytes.h"
#include "common/status_macros.h"
#include "model/adapters/adapter_file.h"
#include "model/adapters/expert_adapters.h"
#include "model/adapters/peft_config.h"
#include "model/adapters/peft_ranks.h"
#include "model/adapters/peft_tokens.h"
#include "model/adapters/separate_experts.h"
#include "model/adapters/token_factors.h"
#include "model/json.h"
#include "model/weights/safetensors.h"

namespace traind {
namespace {

// By their names, the Bs whose columns PEFT has in another order.
using StackedBs = std::map<std::string, AdapterSlot>;

StackedBs ListStackedBs(const ModelConfig& model, const LoraConfig& lora) {
  StackedBs stacked;
  for (const AdapterSlot& slot : LayOutAdapters(model, lora).slots) {
    if (slot.stacked > 1)
      stacked[FactorName(SavedPathOf(model, lora.targets, slot.id), "B")] = slot;
  }
  return stacked;
}

// The factors, magnitudes and trained rows in the order of the flat buffer, which they fill.
std::vector<TensorSpec> ListFactors(const ModelConfig& model, const LoraConfig& lora) {
  const AdapterLayout layout = LayOutAdapters(model, lora);
  std::vector<TensorSpec> factors;
  for (const AdapterSlot& slot : layout.slots) {
    factors.push_back(
        {FactorName(SavedPathOf(model, lora.targets, slot.id), "A"), {slot.r, slot.in}});
  }
  for (const AdapterSlot& slot : layout.slots) {
    factors.push_back(
        {FactorName(SavedPathOf(model, lora.targets, slot.id), "B"), {slot.out, slot.r}});
  }
  for (const AdapterSlot& slot : layout.slots) {
    if (lora.use_dora) factors.push_back({MagnitudeName(PathOf(model, slot.id)), {slot.out}});
  }
  for (const TokenSlot& slot : layout.token_slots) {
    factors.push_back({TrainedRowsName(model, slot.of_head), {slot.rows, slot.cols}});
  }
  return factors;
}

absl::Status CheckSize(const ModelConfig& model, const LoraConfig& lora, int64_t size) {
  const int64_t expected = LayOutAdapters(model, lora).elements;
  if (size == expected) return absl::OkStatus();
  return absl::InternalError(absl::StrCat("the adapter has ", expected, " values, not ", size));
}

class FlatFactors : public TensorSource {
 public:
  FlatFactors(const std::vector<TensorSpec>& factors, StackedBs stacked, const float* values)
      : stacked_(std::move(stacked)) {
    for (const TensorSpec& factor : factors) {
      starts_[factor.name] = values;
      values += factor.elements();
    }
  }

  absl::Status Read(const std::string& name, int64_t first, int64_t count, DType dtype,
                    void* out) override {
    const float* values = starts_.at(name);
    std::vector<float> rows;
    if (const auto found = stacked_.find(name); found != stacked_.end()) {
      const int64_t width = found->second.r;
      rows.assign(values + first / width * width, values + RoundUp(first + count, width));
      ToPeftColumns(found->second, rows);
      values = rows.data();
      first %= width;
    }
    ConvertElements(values + first, DType::kF32, out, dtype, count);
    return absl::OkStatus();
  }
  int64_t bytes_read() const override { return 0; }

 private:
  std::map<std::string, const float*> starts_;
  StackedBs stacked_;
};

// An adapter's files, with any trained rows as PEFT's trainable tokens, and experts as stacks.
struct SavedAdapter : AdapterFile {
  Json config;
  PeftRanks ranks;
  SavedTargets targets;
};

absl::StatusOr<SavedAdapter> OpenSaved(const Path& folder, const ModelConfig& model,
                                       const BaseRows& base) {
  ASSIGN_OR_RETURN(Json config, ReadJsonObject(folder / kAdapterConfigFile));
  ASSIGN_OR_RETURN(AdapterFile file, AdapterFile::Open(folder, model));
  RETURN_IF_ERROR(UnfactorRows(model, base, config, file.mutable_tensors()));
  absl::StatusOr<PeftRanks> ranks = PeftRanks::Read(config, model);
  RETURN_IF_ERROR(At((folder / kAdapterConfigFile).native(), ranks.status()));
  SavedTargets targets{.modules = ListModules(model)};
  std::erase_if(targets.modules, [&](ModuleId id) {
    return IsStack(id.module) || !file.tensors().contains(FactorName(PathOf(model, id), "A"));
  });
  ASSIGN_OR_RETURN(targets.separate_experts, StackSeparateExperts(model, *ranks, file));
  return SavedAdapter{std::move(file), std::move(config), *std::move(ranks), std::move(targets)};
}

absl::Status CheckFactors(const SavedAdapter& file, const std::vector<TensorSpec>& factors) {
  std::set<std::string> known;
  for (const TensorSpec& factor : factors) {
    RETURN_IF_ERROR(file.Require(factor));
    known.insert(factor.name);
  }
  for (const auto& [name, tensor] : file.tensors()) {
    if (known.contains(name)) continue;
    return BadInput(file.path().native(), " has the unknown tensor ", Quote(name),
                    "; it is not plain LoRA for this model");
  }
  return absl::OkStatus();
}

// An adapter's file, by the offsets of the flat buffer.
class FlatFile {
 public:
  FlatFile(SavedAdapter file, const std::vector<TensorSpec>& factors,
           std::map<std::string, std::vector<int32_t>> listed_ids, StackedBs stacked)
      : file_(std::move(file)), listed_ids_(std::move(listed_ids)), stacked_(std::move(stacked)) {
    for (int64_t offset = 0; const TensorSpec& factor : factors) {
      factors_[offset] = factor;
      offset += factor.elements();
    }
  }

  absl::Status Read(int64_t offset, std::span<float> values) const {
    while (!values.empty()) {
      const TensorSpec& factor = factors_.at(offset);
      const std::span<float> part = values.first(factor.elements());
      RETURN_IF_ERROR(
          file_.tensors().at(factor.name).read(0, factor.elements(), DType::kF32, part.data()));
      if (!std::ranges::all_of(part, [](float value) { return std::isfinite(value); })) {
        return BadInput(file_.path().native(), ": ", factor.name,
                        " has values that are not finite");
      }
      if (listed_ids_.contains(factor.name)) SortRowsById(listed_ids_.at(factor.name), part);
      if (stacked_.contains(factor.name)) FromPeftColumns(stacked_.at(factor.name), part);
      values = values.subspan(part.size());
      offset += factor.elements();
    }
    return absl::OkStatus();
  }

 private:
  SavedAdapter file_;
  std::map<int64_t, TensorSpec> factors_;
  // For each tensor of trained rows, their tokens.
  std::map<std::string, std::vector<int32_t>> listed_ids_;
  StackedBs stacked_;
};

absl::StatusOr<std::map<std::string, std::vector<int32_t>>> ReadListedIds(const Path& folder,
                                                                          const Json& json,
                                                                          const ModelConfig& model,
                                                                          const LoraConfig& lora) {
  std::map<std::string, std::vector<int32_t>> listed;
  if (lora.tokens.empty()) return listed;
  JsonFields fields(json);
  const ListedTokens tokens = ReadListedTokens(fields, model);
  listed[TrainedRowsName(model, false)] = tokens.embedding;
  if (lora.head_rows) listed[TrainedRowsName(model, true)] = tokens.head;
  for (const auto& [name, ids] : listed) {
    if (!std::ranges::is_permutation(ids, lora.tokens)) {
      return BadInput((folder / kAdapterConfigFile).native(), " has other trained tokens");
    }
  }
  return listed;
}

}  // namespace

absl::StatusOr<LoraConfig> ReadAdapterConfig(const Path& folder, const ModelConfig& model) {
  ASSIGN_OR_RETURN(const SavedAdapter file, OpenSaved(folder, model, nullptr));
  absl::StatusOr<LoraConfig> lora = ParsePeftConfig(file.config, model, file.ranks, file.targets);
  RETURN_IF_ERROR(At((folder / kAdapterConfigFile).native(), lora.status()));
  RETURN_IF_ERROR(CheckFactors(file, ListFactors(model, *lora)));
  return lora;
}

absl::StatusOr<AdapterReader> OpenAdapter(const Path& folder, const ModelConfig& model,
                                          const LoraConfig& lora, const BaseRows& base) {
  ASSIGN_OR_RETURN(SavedAdapter file, OpenSaved(folder, model, base));
  const std::vector<TensorSpec> factors = ListFactors(model, lora);
  RETURN_IF_ERROR(CheckFactors(file, factors));
  ASSIGN_OR_RETURN(auto listed_ids, ReadListedIds(folder, file.config, model, lora));
  return std::bind_front(&FlatFile::Read,
                         std::make_shared<FlatFile>(std::move(file), factors, std::move(listed_ids),
                                                    ListStackedBs(model, lora)));
}

absl::Status ReadAdapterValues(const Path& folder, const ModelConfig& model, const LoraConfig& lora,
                               std::span<float> values, const BaseRows& base) {
  RETURN_IF_ERROR(CheckSize(model, lora, std::ssize(values)));
  ASSIGN_OR_RETURN(const AdapterReader read, OpenAdapter(folder, model, lora, base));
  return read(0, values);
}

absl::Status WriteAdapter(const Path& folder, const ModelConfig& model, const LoraConfig& lora,
                          const BaseName& base, std::span<const float> values) {
  RETURN_IF_ERROR(CheckSize(model, lora, std::ssize(values)));
  RETURN_IF_ERROR(CreateFolders(folder));
  const std::vector<TensorSpec> factors = ListFactors(model, lora);
  FlatFactors source(factors, ListStackedBs(model, lora), values.data());
  RETURN_IF_ERROR(WriteSafetensors(folder / kAdapterWeightsFile, factors, DType::kF32, source));
  return WriteJson(folder / kAdapterConfigFile,
                   MakePeftConfig(model, lora, base.source, base.revision));
}

}  // namespace traind
