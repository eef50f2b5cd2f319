#include "worker/agent/prepare/initial_adapter.h"

#include <algorithm>
#include <nlohmann/json.hpp>
#include "absl/strings/str_replace.h"
#include "common/printable.h"
#include "common/status_macros.h"
#include "job/requests.h"
#include "model/adapters/card_sections.h"
#include "model/adapters/peft_adapter.h"
#include "worker/data/text/template_files.h"

namespace traind::agent {
namespace {

// A job that names no revision has "main" by now.
bool NamesRevision(const v1::ModelSpec& model) { return model.revision() != "main"; }

// As an adapter does that was trained with `template: none`. Broken files are reported later.
bool DropsTemplate(const Path& base, const Path& adapter) {
  const auto stock = ReadChatTemplates(base), own = ReadChatTemplates({base, adapter});
  return stock.ok() && !stock->empty() && own.ok() && own->empty();
}

}  // namespace

absl::StatusOr<LoraConfig> ReadWholeAdapter(const Path& folder, const ModelConfig& model) {
  ASSIGN_OR_RETURN(LoraConfig lora, ReadAdapterConfig(folder, model));
  std::vector<float> values(LayOutAdapters(model, lora).elements);
  RETURN_IF_ERROR(ReadAdapterValues(folder, model, lora, values, ZeroRows));
  return lora;
}

absl::StatusOr<InitialAdapter> InitialAdapter::Fetch(TaskContext& context) {
  ASSIGN_OR_RETURN(const Path folder, context.FetchInitialAdapter());
  InitialAdapter adapter(context, folder);
  if (folder.empty()) return adapter;
  absl::StatusOr<TrainedBase> trained = ReadTrainedBase(folder);
  RETURN_IF_ERROR(adapter.Explain(trained.status()));
  adapter.trained_ = *std::move(trained);
  return adapter;
}

absl::Status InitialAdapter::Explain(const absl::Status& status) const {
  if (status.ok()) return status;
  const std::string& name = context_.task.spec().lora().init_from();
  return At("lora.init_from",
            {status.code(), absl::StrReplaceAll(status.message(), {{folder_.native(), name}})});
}

absl::StatusOr<ModelFolder> InitialAdapter::FetchBase() const {
  v1::ModelSpec wanted = context_.task.spec().model();
  const bool adopts =
      !NamesRevision(wanted) && trained_.IsHubModel(wanted.source()) && !trained_.revision.empty();
  if (adopts) wanted.set_revision(trained_.revision);
  absl::StatusOr<ModelFolder> model = context_.FetchModel(wanted, /*weights=*/false);
  if (model.ok() || !adopts || !absl::IsInvalidArgument(model.status())) return model;
  return At("at the revision of lora.init_from, which a commit in model.revision overrides",
            model.status());
}

absl::StatusOr<LoraConfig> InitialAdapter::Read(const ModelConfig& model) const {
  absl::StatusOr<LoraConfig> lora = ReadWholeAdapter(folder_, model);
  RETURN_IF_ERROR(Explain(lora.status()));
  return lora;
}

void InitialAdapter::Complete(const ModelFolder& base, v1::JobSpec& spec) const {
  if (folder_.empty()) return;
  v1::ModelSpec& model = *spec.mutable_model();
  if (!model.has_quantization()) model.set_quantization(trained_.nf4 ? "nf4" : "none");
  if (model.dtype() == "auto" && trained_.bf16) model.set_dtype("bf16");
  if (spec.data().template_() == "auto" && DropsTemplate(base.path, folder_)) {
    spec.mutable_data()->set_template_("none");
  }
}

absl::Status InitialAdapter::CheckBase(const ModelFolder& model, v1::PreparedJob& job) const {
  if (folder_.empty()) return absl::OkStatus();
  const v1::JobSpec& spec = context_.task.spec();
  const auto may_read = [&](const std::string& source) {
    return context_.node.models.Check(source).ok();
  };
  const auto other = CompareWithBase(folder_, trained_, spec.model().source(), model, may_read);
  RETURN_IF_ERROR(Explain(other.status()));
  if (!*other) return absl::OkStatus();
  const bool asked = spec.lora().allow_other_base() ||
                     (trained_.IsHubModel(spec.model().source()) && NamesRevision(spec.model()));
  if (!asked) {
    return BadInput("lora.init_from: ", **other, "; name its own base in model.source, or set ",
                    "lora.allow_other_base: true to go on with this one");
  }
  job.add_warnings("lora.init_from: " + Printable(**other));
  return absl::OkStatus();
}

void WarnOfDroppedSettings(const Path& adapter, v1::PreparedJob& job) {
  if (adapter.empty()) return;
  const std::string card = ReadModelCard(adapter);
  const Json data = CardSection(card, "Data"), settings = CardSection(card, "Settings");
  const v1::JobSpec& spec = job.spec();
  const Json* names = FindField(data, "unpublished");
  if (names != nullptr && std::count(names->begin(), names->end(), "system") > 0 &&
      !spec.data().has_system()) {
    job.add_warnings(
        "the adapter was trained with data.system, which this job lacks; copy it from the "
        "adapter's job, unless the rows have their own");
  }
  const Json *lora = FindField(settings, "lora"), *train = FindField(settings, "train");
  if (!spec.has_evaluation() || spec.evaluation().continued() || lora == nullptr ||
      train == nullptr)
    return;
  const absl::StatusOr<ObjectiveOptions> objective = ObjectiveOf(spec);
  if (objective.ok() && objective->has_reference() && FindField(*lora, "init_from") != nullptr &&
      JsonFields(*train).Text("objective", "") == spec.train().objective()) {
    job.add_warnings(
        "rewards are measured against the base, but the adapter's job started from another "
        "adapter; name that as lora.init_from to get the job's own figures");
  }
}

}  // namespace traind::agent
