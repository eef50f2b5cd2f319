#include "job/spec/job_spec.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "job/spec/objective_keys.h"
#include "job/spec/s3_uri.h"
#include "job/spec/template_source.h"

namespace traind {
namespace {

std::string NameAfter(std::string_view source) {
  while (source.ends_with('/')) source.remove_suffix(1);
  const std::string_view last = source.substr(source.rfind('/') + 1);
  return last.empty() || std::ssize(last) > KeyNamed("name").setting.max_bytes()
             ? "job"
             : std::string(last);
}

// An evaluation reads the rows and holds the base as its job does. It also keeps what decides the
// size of the job's micro-batches, since bf16 rounds differently in others.
void DropTraining(v1::JobSpec& spec) {
  constexpr std::string_view kKept[] = {
      "lora.init_from",          "lora.allow_other_base", "train.kernels",   "train.share_prefixes",
      "train.global_batch_size", "train.epochs",          "train.max_steps", "train.seed",
      "train.objective"};
  for (const JobKey& key : JobKeys()) {
    const bool of_training = key.name.starts_with("lora.") || key.name.starts_with("train.");
    if (of_training && std::ranges::count(kKept, key.name) == 0 && !IsObjectiveKey(key.name)) {
      key.Clear(spec);
    }
  }
  spec.mutable_lora()->set_dropout(0);
  spec.mutable_lora()->set_train_unlearned_tokens(false);
  spec.clear_guards();
  spec.clear_sweep();
  spec.clear_output();
}

}  // namespace

void NormalizeChoices(v1::JobSpec& spec) {
  for (const JobKey& key : JobKeys()) {
    if (key.choices.empty()) continue;
    for (const std::string& text : key.TextsIn(spec)) {
      const std::string lower = absl::AsciiStrToLower(text);
      if (lower != text && std::ranges::count(key.choices, lower) > 0) key.Set(lower, spec);
    }
  }
}

v1::JobSpec WithDefaults(v1::JobSpec spec) {
  if (spec.has_evaluation()) DropTraining(spec);
  NormalizeChoices(spec);
  const bool continues = spec.lora().has_init_from();
  for (const JobKey& key : JobKeys()) {
    // The section `sweep` would make a sweep of any job.
    const bool applies = (spec.has_sweep() || !key.name.starts_with("sweep.")) &&
                         !(continues && key.setting.from_adapter());
    const std::string& value = key.setting.default_();
    if (applies && !value.empty() && key.TextsIn(spec).empty()) key.Set(value, spec);
  }
  FillObjectiveDefaults(spec);
  if (!spec.has_name()) spec.set_name(NameAfter(spec.model().source()));
  if (!spec.train().has_keep_best()) {
    spec.mutable_train()->set_keep_best(spec.train().has_early_stopping_patience());
  }
  // Whoever shares the workers' prefixes can read what is written under them.
  if (!spec.output().has_include_rows()) {
    spec.mutable_output()->set_include_rows(!spec.output().has_uri());
  }
  if (!continues && !spec.lora().has_alpha()) {
    spec.mutable_lora()->set_alpha(2 * static_cast<double>(spec.lora().r()));
  }
  return spec;
}

std::vector<std::string> TrainFiles(const v1::JobSpec& spec) {
  return KeyNamed("data.train").TextsIn(spec);
}

std::vector<std::string> EvalFiles(const v1::JobSpec& spec) {
  return KeyNamed("data.eval").TextsIn(spec);
}

bool HasEvaluation(const v1::JobSpec& spec) {
  return spec.data().has_eval() || spec.data().has_eval_fraction();
}

bool LearnsPreferences(const v1::JobSpec& spec) {
  return spec.train().has_objective() && !absl::EqualsIgnoreCase(spec.train().objective(), "sft");
}

bool HasAdapter(const v1::JobSpec& spec) {
  return !spec.has_evaluation() || spec.lora().has_init_from();
}

std::optional<int64_t> MaxAnswerTokens(const v1::JobSpec& spec) {
  const v1::EvaluationSpec& evaluation = spec.evaluation();
  return evaluation.has_max_tokens() ? std::optional(evaluation.max_tokens()) : std::nullopt;
}

bool HasTemplateFile(const v1::JobSpec& spec) {
  return SourceOfTemplate(spec.data().template_()) == TemplateSource::kFile;
}

bool HasLocalModel(const v1::JobSpec& spec) { return spec.model().source().starts_with('/'); }

std::string HubRevision(const v1::JobSpec& spec) {
  return HasLocalModel(spec) || IsS3Uri(spec.model().source()) ? "" : spec.model().revision();
}

}  // namespace traind
