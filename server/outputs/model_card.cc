#include "server/outputs/model_card.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "absl/strings/str_cat.h"
#include "common/file.h"
#include "common/rpc/message_json.h"
#include "job/report/findings.h"
#include "job/report/rewards.h"
#include "job/report/scores.h"
#include "job/spec/dataset_uri.h"
#include "job/spec/job_spec.h"
#include "job/spec/s3_uri.h"
#include "model/families.h"

namespace traind::server {
namespace {

using Json = nlohmann::ordered_json;

// Escaped and on one line, a user's text can end neither the front matter nor a block.
std::string Escaped(const Json& value, int indent = -1) {
  return value.dump(indent, ' ', /*ensure_ascii=*/true, Json::error_handler_t::replace);
}

std::string Section(std::string_view title, const Json& value) {
  return absl::StrCat("\n## ", title, "\n\n```json\n", Escaped(value, 2), "\n```\n");
}

std::string LastName(const std::string& path) {
  return Path(path.substr(0, path.find_last_not_of('/') + 1)).filename();
}

bool HasHubModel(const v1::JobSpec& spec) {
  return !HasLocalModel(spec) && !IsS3Uri(spec.model().source());
}

std::string DatasetsLine(const v1::JobSpec& spec) {
  Json ids = Json::array();
  for (const std::string& name : TrainFiles(spec)) {
    const absl::StatusOr<DatasetUri> uri = DatasetUri::Parse(name);
    if (uri.ok() && std::count(ids.begin(), ids.end(), Json(uri->id)) == 0) ids.push_back(uri->id);
  }
  return ids.empty() ? "" : absl::StrCat("datasets: ", Escaped(ids), "\n");
}

// The hub refuses a base_model that is not one of its ids.
std::string FrontMatter(const v1::JobSpec& spec, Export kind) {
  return absl::StrCat(
      "---\n", HasHubModel(spec) ? "base_model: " + Escaped(spec.model().source()) + "\n" : "",
      DatasetsLine(spec), "library_name: ", kind == Export::kAdapter ? "peft" : "transformers",
      "\npipeline_tag: text-generation\ntags: [lora, traind",
      LearnsPreferences(spec) ? ", " + spec.train().objective() : "", "]\n---\n");
}

std::string OnPreferences(const v1::JobSpec& spec) {
  if (!LearnsPreferences(spec)) return "";
  return absl::StrCat(" on preferences, with the objective `", spec.train().objective(), "`");
}

Json Base(const v1::Job& job, Export kind) {
  const v1::JobSpec& spec = job.spec();
  const std::string& source = spec.model().source();
  Json base = {{"name", HasHubModel(spec) ? source : LastName(source)}};
  if (!HasLocalModel(spec)) base["revision"] = spec.model().revision();
  base["type"] = job.preparation().model_type();
  base["parameters"] = job.preparation().model_parameters();
  if (!job.attempts().empty()) {
    const v1::Plan& plan = job.attempts().rbegin()->plan();
    base["dtype"] = plan.base_dtype();
    base["quantization"] = plan.quantization().empty() ? "none" : plan.quantization();
  }
  if (kind == Export::kMerged) {
    base["merge"] = MessageJson(LastFinding(job, v1::Finding::kMerge).merge());
  }
  return base;
}

// `names` are the spec's, in which a hub dataset has its commit.
Json Rows(const v1::DataReport& data, std::vector<std::string> names) {
  Json files = Json::array();
  for (const v1::DataFile& file : data.files()) {
    files.push_back({{"name", LastName(file.name())}, {"sha256", file.sha256()}});
  }
  Json rows = {{"files", files},
               {"rows", data.rows()},
               {"tokens", data.tokens()},
               {"trained_tokens", data.trained_tokens()},
               {"reading", data.reading()}};
  std::erase_if(names, [](const std::string& name) { return !IsHubUri(name); });
  if (!names.empty()) rows["datasets"] = names;
  return rows;
}

Json Data(const v1::Job& job) {
  Json data = {{"train", Rows(job.preparation().train(), TrainFiles(job.spec()))}};
  if (job.preparation().has_eval())
    data["eval"] = Rows(job.preparation().eval(), EvalFiles(job.spec()));
  if (HasTemplateFile(job.spec())) data["template_sha256"] = job.inputs().chat_template().sha256();
  // By name alone, so that `trainctl generate` knows what to look for in summary.json.
  if (job.spec().data().has_system()) data["unpublished"].push_back("system");
  if (job.spec().data().has_prompt_format()) data["unpublished"].push_back("prompt_format");
  return data;
}

Json Settings(v1::JobSpec spec) {
  if (HasTemplateFile(spec) || spec.data().template_().starts_with('/'))
    spec.mutable_data()->set_template_(LastName(spec.data().template_()));
  v1::LoraSpec& lora = *spec.mutable_lora();
  if (lora.has_init_from()) lora.set_init_from(LastName(lora.init_from()));
  Json settings = {{"data", MessageJson(spec.data())},
                   {"lora", MessageJson(lora)},
                   {"train", MessageJson(spec.train())}};
  for (const JobKey& key : JobKeys()) {
    const auto section = settings.find(key.name.substr(0, key.name.find('.')));
    if (!key.setting.unpublished() || section == settings.end()) continue;
    section->erase(std::string(key.field->name()));
    if (key.files != nullptr) section->erase(std::string(key.files->name()));
  }
  return settings;
}

Json Results(const v1::Job& job) {
  Json results = {{"steps", job.last_step().step()}, {"last_loss", job.last_step().loss()}};
  AddRewards("last_", job.last_step().rewards(), results);
  if (const std::optional<Scores> start = ScoresBefore(job)) {
    results["initial_eval_loss"] = start->loss;
    if (start->token_accuracy) results["initial_eval_token_accuracy"] = *start->token_accuracy;
    if (start->exact_match) results["initial_eval_exact_match"] = *start->exact_match;
    AddRewards("initial_eval_", start->rewards, results);
  }
  if (const v1::Finding& end = LastFinding(job, v1::Finding::kOutcome); end.has_outcome()) {
    results.update(MessageJson(end.outcome()));
    results.erase("eval_rewards");
    AddRewards("eval_", end.outcome().eval_rewards(), results);
  }
  return results;
}

}  // namespace

std::string ModelCard(const v1::Job& job, Export kind) {
  const bool is_multimodal = std::ranges::count(MultimodalTypes(), job.preparation().model_type(),
                                                &Multimodal::model_type) > 0;
  const char* loader = is_multimodal ? "transformers' `AutoModelForImageTextToText`"
                                     : "transformers' `AutoModelForCausalLM`";
  if (kind == Export::kAdapter) {
    loader = is_multimodal ? "PEFT's `PeftModel`, onto a base from `AutoModelForImageTextToText`"
                           : "PEFT's `AutoPeftModelForCausalLM`";
  }
  const bool is_dora = job.spec().lora().use_dora(), is_adapter = kind == Export::kAdapter;
  return absl::StrCat(FrontMatter(job.spec(), kind), is_adapter ? "\n# A " : "\n# A model with a ",
                      is_dora ? "DoRA adapter" : "LoRA adapter", is_adapter ? "" : " merged in",
                      "\n\nTrained by traind", OnPreferences(job.spec()), ". Load it with ", loader,
                      is_dora && is_adapter
                          ? ". vLLM and llama.cpp cannot load DoRA, so merge it for them.\n"
                          : ".\n",
                      Section("Base", Base(job, kind)), Section("Data", Data(job)),
                      Section("Settings", Settings(job.spec())), Section("Results", Results(job)));
}

}  // namespace traind::server
