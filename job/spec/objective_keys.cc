#include "job/spec/objective_keys.h"

#include <algorithm>
#include <map>
#include <string>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"

namespace traind {
namespace {

struct ObjectiveDefaults {
  std::string name;
  // docs/training.md says how these were measured.
  double learning_rate;
  // The keys that it has, with TRL's values.
  std::map<std::string, std::string> keys;
};

const std::vector<ObjectiveDefaults>& Objectives() {
  static const auto& objectives = *new std::vector<ObjectiveDefaults>{
      {"sft", 2e-4, {}},
      {"dpo",
       5e-5,
       {{"train.beta", "0.1"}, {"train.label_smoothing", "0"}, {"train.sft_weight", "0"}}},
      {"ipo", 5e-5, {{"train.beta", "0.1"}, {"train.sft_weight", "0"}}},
      {"simpo",
       5e-5,
       {{"train.beta", "0.1"},
        {"train.label_smoothing", "0"},
        {"train.sft_weight", "0"},
        {"train.simpo_gamma", "0.5"}}},
      {"orpo", 2e-4, {{"train.beta", "0.1"}, {"train.sft_weight", "1"}}},
      {"kto",
       5e-5,
       {{"train.beta", "0.1"},
        {"train.sft_weight", "0"},
        {"train.desirable_weight", "1"},
        {"train.undesirable_weight", "1"}}}};
  return objectives;
}

// Null for a name that is no choice.
const ObjectiveDefaults* DefaultsOf(const v1::JobSpec& spec) {
  const std::string name =
      LearnsPreferences(spec) ? absl::AsciiStrToLower(spec.train().objective()) : "sft";
  const auto found = std::ranges::find(Objectives(), name, &ObjectiveDefaults::name);
  return found == Objectives().end() ? nullptr : &*found;
}

std::vector<std::string> ObjectivesWith(std::string_view key) {
  std::vector<std::string> names;
  for (const ObjectiveDefaults& objective : Objectives()) {
    if (objective.keys.contains(std::string(key))) names.push_back(objective.name);
  }
  return names;
}

}  // namespace

bool IsObjectiveKey(std::string_view name) { return !ObjectivesWith(name).empty(); }

void FillObjectiveDefaults(v1::JobSpec& spec) {
  const ObjectiveDefaults* objective = DefaultsOf(spec);
  if (objective == nullptr) return;
  for (const auto& [name, value] : objective->keys) {
    if (KeyNamed(name).TextsIn(spec).empty()) KeyNamed(name).Set(value, spec);
  }
  if (!spec.train().has_learning_rate())
    spec.mutable_train()->set_learning_rate(objective->learning_rate);
  // Trials that differ in the objective's keys have losses that cannot be compared.
  if (spec.has_sweep() && !spec.sweep().has_metric()) {
    spec.mutable_sweep()->set_metric(
        LearnsPreferences(spec) && HasEvaluation(spec) ? "reward_accuracy" : "loss");
  }
}

std::vector<SpecProblem> CheckObjective(const v1::JobSpec& spec) {
  const ObjectiveDefaults* objective = DefaultsOf(spec);
  if (objective == nullptr) return {};
  std::vector<SpecProblem> problems;
  for (const JobKey& key : JobKeys()) {
    if (!IsObjectiveKey(key.name) || objective->keys.contains(key.name) ||
        key.TextsIn(spec).empty())
      continue;
    problems.push_back(
        {key.name, absl::StrCat("means nothing to train.objective: ", objective->name,
                                "; remove it, or set the objective to one of: ",
                                absl::StrJoin(ObjectivesWith(key.name), ", "))});
  }
  const v1::TrainSpec& train = spec.train();
  if (objective->name == "kto" && train.has_global_batch_size() && train.global_batch_size() == 1) {
    problems.push_back(
        {"train.global_batch_size",
         "must be at least 2 for kto, which compares each prompt with another row's answer"});
  }
  if (LearnsPreferences(spec) && absl::EqualsIgnoreCase(spec.data().train_on(), "all")) {
    problems.push_back(
        {"data.train_on", "cannot be all for preferences, which score only the answer; remove it"});
  }
  if (!LearnsPreferences(spec) &&
      absl::EqualsIgnoreCase(spec.sweep().metric(), "reward_accuracy")) {
    problems.push_back(
        {"sweep.metric",
         "can be reward_accuracy only for preferences; set train.objective, or choose another"});
  }
  return problems;
}

}  // namespace traind
