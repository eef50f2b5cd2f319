#include "worker/model/peft_adapter.h"

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>
#include <set>

#include "common/status_macros.h"
#include "worker/model/json.h"
#include "worker/model/safetensors.h"

namespace traind {
namespace {

constexpr int64_t kMaxRank = 65'536;

// Options that, where set, make a layer compute something other than W·x + (alpha / r)·B·A·x.
constexpr const char* kUnsupportedOptions[] = {
    "use_dora",          "use_rslora",        "use_qalora",
    "use_bdlora",        "lora_bias",         "fan_in_fan_out",
    "rank_pattern",      "alpha_pattern",     "modules_to_save",
    "target_parameters", "layer_replication", "trainable_token_indices",
    "arrow_config",      "kasa_config",       "alora_invocation_tokens",
    "monteclora_config", "velora_config"};

// PEFT saves the frozen head beside an adapter on it.
constexpr char kFrozenHeadName[] = "base_model.model.lm_head.base_layer.weight";

std::string FactorName(ModuleId id, std::string_view factor) {
  return absl::StrCat("base_model.model.", PathOf(id), ".lora_", factor, ".weight");
}

// The factors in the order of the flat buffer, which they fill with no gaps.
std::vector<TensorSpec> ListFactors(const ModelConfig& model, const LoraConfig& lora) {
  const AdapterLayout layout = LayOutAdapters(model, lora);
  std::vector<TensorSpec> factors;
  for (const AdapterSlot& slot : layout.slots) {
    factors.push_back({FactorName(slot.id, "A"), {lora.r, slot.in}});
  }
  for (const AdapterSlot& slot : layout.slots) {
    factors.push_back({FactorName(slot.id, "B"), {slot.out, lora.r}});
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
  FlatFactors(const std::vector<TensorSpec>& factors, const float* values) {
    for (const TensorSpec& factor : factors) {
      starts_[factor.name] = values;
      values += factor.elements();
    }
  }

  absl::Status Read(const std::string& name, int64_t first, int64_t count, DType dtype,
                    void* out) override {
    ConvertElements(starts_.at(name) + first, DType::kF32, out, dtype, count);
    return absl::OkStatus();
  }
  int64_t bytes_read() const override { return 0; }

 private:
  std::map<std::string, const float*> starts_;
};

bool IsSet(const Json* option) { return option != nullptr && !option->empty() && *option != false; }

void RefuseOtherArithmetic(JsonFields& fields) {
  if (fields.Text("peft_type", "") != "LORA") fields.Refuse("peft_type", "but must be LORA");
  if (fields.Text("bias", "none") != "none") fields.Refuse("bias", "but only none is supported");
  for (const char* option : kUnsupportedOptions) {
    if (IsSet(fields.Find(option))) fields.Refuse(option, "but only plain LoRA is supported");
  }
  const Json* start = fields.Find("init_lora_weights");
  if (start && start->is_string() && *start != "gaussian" && *start != "eva" &&
      *start != "orthogonal") {
    fields.Refuse("init_lora_weights", "which changes the base; convert it to plain LoRA in PEFT");
  }
}

// Patterns are Python's regular expressions, so the saved tensors say what they matched.
absl::StatusOr<std::vector<ModuleId>> TargetsInWeights(const Path& folder,
                                                       const ModelConfig& model) {
  ASSIGN_OR_RETURN(const auto file, SafetensorsFile::Open(folder / kAdapterWeightsFile));
  std::vector<ModuleId> targets = ListModules(model);
  std::erase_if(targets,
                [&](ModuleId id) { return !file.tensors().contains(FactorName(id, "A")); });
  if (targets.empty()) return BadInput("the adapter fits no layer of this model");
  return targets;
}

absl::StatusOr<LoraConfig> ParseConfig(const Json& json, const Path& folder,
                                       const ModelConfig& model) {
  JsonFields fields(json);
  RefuseOtherArithmetic(fields);
  LoraConfig lora{.r = fields.Integer("r", 8, 1, kMaxRank),
                  .alpha = fields.Positive("lora_alpha", 8),
                  .dropout = fields.Number("lora_dropout", 0)};
  if (lora.dropout < 0 || lora.dropout >= 1) fields.Refuse("lora_dropout", "but must be in [0, 1)");
  const Json* names = fields.Find("target_modules");
  const bool by_name = names != nullptr && names->is_array() &&
                       !IsSet(fields.Find("layers_to_transform")) &&
                       !IsSet(fields.Find("exclude_modules"));
  const auto listed = by_name ? fields.Texts("target_modules") : std::vector<std::string>();
  RETURN_IF_ERROR(fields.status());
  ASSIGN_OR_RETURN(lora.targets,
                   by_name ? ResolveTargets(model, listed) : TargetsInWeights(folder, model));
  return lora;
}

absl::Status CheckFactors(const SafetensorsFile& file, const ModelConfig& model,
                          const std::vector<TensorSpec>& factors) {
  std::set<std::string> known = {kFrozenHeadName};
  for (const TensorSpec& factor : factors) {
    RETURN_IF_ERROR(file.Require(factor));
    known.insert(factor.name);
  }
  for (const auto& [name, tensor] : file.tensors()) {
    if (known.contains(name)) continue;
    return BadInput(file.path().native(), " has the unknown tensor ", Quote(name),
                    "; it is not plain LoRA for this model");
  }
  if (!file.tensors().contains(kFrozenHeadName)) return absl::OkStatus();
  return file.Require({kFrozenHeadName, {model.vocab_size, model.hidden_size}});
}

Json MakeConfig(const ModelConfig& model, const LoraConfig& lora, const BaseName& base) {
  // Some servers read alpha as an integer.
  const bool whole = std::abs(lora.alpha) < 1e15 && lora.alpha == std::trunc(lora.alpha);
  return {
      {"peft_type", "LORA"},
      {"task_type", "CAUSAL_LM"},
      {"base_model_name_or_path", base.source},
      {"revision", base.revision.empty() ? Json() : Json(base.revision)},
      {"r", lora.r},
      {"lora_alpha", whole ? Json(static_cast<int64_t>(lora.alpha)) : Json(lora.alpha)},
      {"lora_dropout", lora.dropout},
      {"target_modules", TargetNames(model, lora.targets)},
      {"bias", "none"},
      {"fan_in_fan_out", false},
      {"inference_mode", true},
      {"init_lora_weights", true},
      {"modules_to_save", nullptr},
      {"use_dora", false},
      {"use_rslora", false},
  };
}

}  // namespace

absl::StatusOr<LoraConfig> ReadAdapterConfig(const Path& folder, const ModelConfig& model) {
  ASSIGN_OR_RETURN(const Json json, ReadJsonObject(folder / kAdapterConfigFile));
  absl::StatusOr<LoraConfig> lora = ParseConfig(json, folder, model);
  RETURN_IF_ERROR(At((folder / kAdapterConfigFile).native(), lora.status()));
  ASSIGN_OR_RETURN(const auto file, SafetensorsFile::Open(folder / kAdapterWeightsFile));
  RETURN_IF_ERROR(CheckFactors(file, model, ListFactors(model, *lora)));
  return lora;
}

absl::Status ReadAdapterValues(const Path& folder, const ModelConfig& model, const LoraConfig& lora,
                               std::span<float> values) {
  RETURN_IF_ERROR(CheckSize(model, lora, std::ssize(values)));
  ASSIGN_OR_RETURN(const auto file, SafetensorsFile::Open(folder / kAdapterWeightsFile));
  const std::vector<TensorSpec> factors = ListFactors(model, lora);
  RETURN_IF_ERROR(CheckFactors(file, model, factors));
  for (const TensorSpec& factor : factors) {
    const std::span<float> part = values.first(factor.elements());
    RETURN_IF_ERROR(file.Read(factor.name, 0, factor.elements(), DType::kF32, part.data()));
    if (!std::ranges::all_of(part, [](float value) { return std::isfinite(value); })) {
      return BadInput(file.path().native(), ": ", factor.name, " has values that are not finite");
    }
    values = values.subspan(part.size());
  }
  return absl::OkStatus();
}

absl::Status WriteAdapter(const Path& folder, const ModelConfig& model, const LoraConfig& lora,
                          const BaseName& base, std::span<const float> values) {
  RETURN_IF_ERROR(CheckSize(model, lora, std::ssize(values)));
  RETURN_IF_ERROR(CreateFolders(folder));
  const std::vector<TensorSpec> factors = ListFactors(model, lora);
  FlatFactors source(factors, values.data());
  RETURN_IF_ERROR(WriteSafetensors(folder / kAdapterWeightsFile, factors, DType::kF32, source));
  return WriteJson(folder / kAdapterConfigFile, MakeConfig(model, lora, base));
}

}  // namespace traind
