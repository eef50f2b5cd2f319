#include "model/adapters/peft_config.h"

#include <algorithm>
#include <iterator>
#include <nlohmann/json.hpp>
#include <optional>
#include <set>

#include "absl/strings/ascii.h"
#include "common/status_macros.h"
#include "model/adapters/adapter_file.h"
#include "model/adapters/expert_adapters.h"
#include "model/adapters/peft_tokens.h"
#include "model/adapters/target_names.h"

namespace traind {
namespace {

// Options that, where set, make a layer compute something other than LoRA or DoRA.
constexpr const char* kUnsupportedOptions[] = {
    "use_qalora",        "use_bdlora",      "lora_bias",
    "fan_in_fan_out",    "modules_to_save", "layer_replication",
    "arrow_config",      "kasa_config",     "alora_invocation_tokens",
    "monteclora_config", "velora_config"};

// The rest of PEFT's options, and those that older versions and ms-swift wrote. We read them, or
// they matter only while an adapter is made or trained.
constexpr std::string_view kKnownOptions[] = {"alpha_pattern",
                                              "astra_config",
                                              "auto_mapping",
                                              "base_model_name_or_path",
                                              "bias",
                                              "corda_config",
                                              "ensure_weight_tying",
                                              "eva_config",
                                              "exclude_modules",
                                              "inference_mode",
                                              "init_lora_weights",
                                              "layers_pattern",
                                              "layers_to_transform",
                                              "loftq_config",
                                              "lora_alpha",
                                              "lora_dropout",
                                              "lora_dtype",
                                              "lora_ga_config",
                                              "lorap_emb_lr",
                                              "lorap_lr_ratio",
                                              "megatron_config",
                                              "megatron_core",
                                              "merge_weights",
                                              "peft_type",
                                              "peft_version",
                                              "qalora_group_size",
                                              "r",
                                              "rank_pattern",
                                              "revision",
                                              "runtime_config",
                                              "target_modules",
                                              "target_parameters",
                                              "task_type",
                                              "trainable_token_indices",
                                              "use_dora",
                                              "use_rslora"};

// The values of init_lora_weights that leave the base as it is.
constexpr std::string_view kPlainStarts[] = {"eva", "gaussian", "mica", "nora", "orthogonal"};

constexpr char kParametersOption[] = "target_parameters";

bool IsSet(const Json* option) { return option != nullptr && !option->empty() && *option != false; }

void RefuseOtherArithmetic(JsonFields& fields) {
  if (fields.Text("peft_type", "") != "LORA") fields.Refuse("peft_type", "but must be LORA");
  if (fields.Text("bias", "none") != "none") fields.Refuse("bias", "but only none is supported");
  for (const char* option : kUnsupportedOptions) {
    if (IsSet(fields.Find(option)))
      fields.Refuse(option, "but only plain LoRA and DoRA are supported");
  }
  const Json* start = fields.Find("init_lora_weights");
  if (start && start->is_string() &&
      std::ranges::count(kPlainStarts, absl::AsciiStrToLower(start->get<std::string>())) == 0) {
    fields.Refuse("init_lora_weights", "which changes the base; convert it to plain LoRA in PEFT");
  }
}

// Each new variant of LoRA adds an option to every config, which is off unless it is used.
absl::Status RefuseUnknownOptions(const Json& json) {
  for (const auto& [key, value] : json.items()) {
    if (!IsSet(&value) || std::ranges::count(kKnownOptions, key) > 0) continue;
    return BadInput("the unknown option ", Quote(key), " is ", Describe(value),
                    "; if the adapter is plain LoRA all the same, remove that key");
  }
  return absl::OkStatus();
}

// As in PEFT, a name may match nothing: lists are shared between families, and name vision layers.
// Stacks are not modules, and a router was one in transformers 4.
std::vector<ModuleId> MatchNames(const ModelConfig& model, const std::vector<std::string>& names) {
  std::vector<ModuleId> targets;
  for (const std::string& name : names) {
    std::ranges::remove_copy_if(MatchModules(model, LoadedName(model, name)),
                                std::back_inserter(targets), IsStack, &ModuleId::module);
  }
  return targets;
}

// `name` is a module's.
std::string ParameterName(std::string name, Module module) {
  return IsStack(module) ? name : name + ".weight";
}

std::set<ModuleId> ReadParameters(JsonFields& fields, const ModelConfig& model) {
  if (!IsSet(fields.Find(kParametersOption))) return {};
  const std::vector<ModuleId> modules = ListModules(model);
  std::set<ModuleId> parameters;
  for (const std::string& listed : fields.Texts(kParametersOption)) {
    const std::string name = LoadedName(model, listed);
    std::vector<ModuleId> matched;
    std::ranges::copy_if(modules, std::back_inserter(matched), [&](ModuleId id) {
      return (IsStack(id.module) || id.module == Module::kRouter) &&
             EndsPath(name, ParameterName(PathOf(model, id), id.module));
    });
    if (matched.empty()) {
      fields.Refuse(kParametersOption,
                    "but only a mixture's experts.gate_up_proj, experts.down_proj and router's "
                    "weight are supported");
      break;
    }
    parameters.insert(matched.begin(), matched.end());
  }
  return parameters;
}

std::vector<ModuleId> ReadModules(JsonFields& fields, const ModelConfig& model,
                                  const SavedTargets& saved) {
  const Json* names = fields.Find("target_modules");
  const bool by_name = names != nullptr && names->is_array() &&
                       !IsSet(fields.Find("layers_to_transform")) &&
                       !IsSet(fields.Find("exclude_modules"));
  return by_name ? MatchNames(model, fields.Texts("target_modules")) : saved.modules;
}

void WriteTargets(const ModelConfig& model, const LoraConfig& lora, Json& config) {
  std::vector<ModuleId> modules, stacks, routers;
  for (const ModuleId id : lora.targets) {
    const bool bare = IsBareParameter(model, id.module);
    (IsStack(id.module) ? stacks : bare ? routers : modules).push_back(id);
    const std::string name = PathOf(model, id);
    WriteOwnRank(bare ? ParameterName(name, id.module) : name, lora.RankOf(id), config);
  }
  config["target_modules"] = TargetNames(model, modules);
  std::vector<std::string> parameters = TargetNames(model, stacks);
  for (const std::string& name : TargetNames(model, routers)) {
    parameters.push_back(ParameterName(name, Module::kRouter));
  }
  if (parameters.empty()) return;
  config[kParametersOption] = parameters;
  // PEFT refuses to load these with dropout, which only training uses.
  config["lora_dropout"] = 0.0;
}

}  // namespace

absl::StatusOr<LoraConfig> ParsePeftConfig(const Json& json, const ModelConfig& model,
                                           const PeftRanks& ranks, const SavedTargets& saved) {
  JsonFields fields(json);
  RefuseOtherArithmetic(fields);
  LoraConfig lora{.r = ranks.usual().r,
                  .alpha = ranks.usual().alpha,
                  .dropout = fields.Number("lora_dropout", 0),
                  .use_dora = fields.Flag("use_dora", false)};
  if (lora.dropout < 0 || lora.dropout >= 1) fields.Refuse("lora_dropout", "but must be in [0, 1)");
  const ListedTokens tokens = ReadListedTokens(fields, model);
  lora.tokens = tokens.embedding;
  std::ranges::sort(lora.tokens);
  lora.head_rows = !tokens.head.empty();
  // The first that gives a target its rank counts.
  std::map<ModuleId, ModuleRank> targets = saved.separate_experts;
  for (const ModuleId id : ReadParameters(fields, model)) {
    targets.emplace(id, ranks.Of(ParameterName(PathOf(model, id), id.module)));
  }
  for (const ModuleId id : ReadModules(fields, model, saved)) {
    targets.emplace(id, ranks.Of(PathOf(model, id)));
  }
  RETURN_IF_ERROR(fields.status());
  RETURN_IF_ERROR(RefuseUnknownOptions(json));
  if (targets.empty())
    return BadInput("the adapter fits no layer of this model; give its own base");
  for (const auto& [id, rank] : targets) {
    lora.targets.push_back(id);
    if (rank != ranks.usual()) lora.own_ranks[id] = rank;
  }
  if (const std::optional<ModuleId> bare = FindDoraOnParameter(model, lora)) {
    return BadInput("use_dora is true, but PEFT has no DoRA for experts and routers, such as ",
                    PathOf(model, *bare),
                    "; merge it with the PEFT that trained it, and use the result as the model");
  }
  if (!TakesDropout(model, lora)) lora.dropout = 0;
  RETURN_IF_ERROR(CheckHeadIsFree(model, lora));
  return lora;
}

Json MakePeftConfig(const ModelConfig& model, const LoraConfig& lora, const std::string& source,
                    const std::string& revision) {
  Json config = {
      {"peft_type", "LORA"},
      {"task_type", "CAUSAL_LM"},
      {"base_model_name_or_path", source},
      {"revision", revision.empty() ? Json() : Json(revision)},
      {"lora_dropout", lora.dropout},
      {"bias", "none"},
      {"fan_in_fan_out", false},
      {"inference_mode", true},
      {"init_lora_weights", true},
      {"modules_to_save", nullptr},
      {"use_dora", lora.use_dora},
      // rsLoRA's scale is in alpha, where every reader finds it.
      {"use_rslora", false},
  };
  WriteUsualRank({lora.r, lora.alpha}, config);
  WriteTargets(model, lora, config);
  if (!lora.tokens.empty()) config[kTokensOption] = TokensOption(model, lora);
  return config;
}

}  // namespace traind
