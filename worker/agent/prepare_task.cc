#include "worker/agent/prepare_task.h"

#include "common/bytes.h"
#include "common/printable.h"
#include "common/spec/job_spec.h"
#include "common/spec/s3_uri.h"
#include "common/status_macros.h"
#include "worker/agent/lora_choice.h"
#include "worker/agent/preview.h"
#include "worker/agent/shared_data.h"
#include "worker/agent/stored_files.h"
#include "worker/agent/tokenizer_hash.h"
#include "worker/data/prepare.h"
#include "worker/data/text_codec.h"
#include "worker/data/tokenizer_config.h"
#include "worker/plan/data_shape.h"
#include "worker/task/requests.h"

namespace traind::agent {
namespace {

constexpr char kTrainTokens[] = "train.tokens";
constexpr char kEvalTokens[] = "eval.tokens";

void DescribeModel(const ModelConfig& model, const LoraConfig& lora, v1::Preparation& out) {
  out.set_model_type(model.model_type);
  out.set_model_parameters(CountParameters(model));
  out.set_model_layers(NumberOfLayer(model, model.layers));
  out.set_adapter_parameters(LayOutAdapters(model, lora).elements);
  for (const ModuleId id : lora.targets) {
    v1::AdaptedModule& module = *out.add_modules();
    module.set_layer(NumberOfLayer(model, id.layer));
    module.set_module(NameOf(model, id.module));
  }
}

absl::StatusOr<DataOptions> DataOptionsOf(const TaskContext& context, const ModelFolder& model) {
  const v1::DataSpec& data = context.task.spec().data();
  ASSIGN_OR_RETURN(std::optional<std::string> custom_template, context.FetchTemplate());
  DataOptions options;
  options.model_folder = model.path;
  options.fields = {data.fields().begin(), data.fields().end()};
  options.use_template = data.template_() != "none";
  options.custom_template = std::move(custom_template);
  options.now = context.task.prepare().template_time();
  options.max_length = data.max_length();
  if (data.overlong() == "truncate") options.overlong = Overlong::kTruncate;
  if (data.overlong() == "fail") options.overlong = Overlong::kFail;
  return options;
}

v1::DataReport Describe(const DataReport& report, v1::PreparedJob& job) {
  for (const std::string& warning : report.warnings) job.add_warnings(PrintableLines(warning));
  v1::DataReport out;
  out.set_rows(report.rows);
  out.set_tokens(report.tokens);
  out.set_trained_tokens(report.trained_tokens);
  out.set_longest_row(report.longest_row);
  out.set_dropped_rows(report.dropped_rows);
  out.set_truncated_rows(report.truncated_rows);
  out.set_has_text(report.has_text);
  out.set_reading(Printable(report.reading));
  return out;
}

// The export copies these files, and a broken one must not be found only after training.
absl::Status RehearseExport(TaskContext& context, const ModelFolder& model,
                            const DataOptions& options) {
  if (context.task.spec().output().merged()) RETURN_IF_ERROR(ReadStopTokens(model.path).status());
  return ExportTokenizer(model.path, options.use_template, options.custom_template,
                         context.folder / "rehearsal");
}

// A data file on this machine.
struct Rows {
  Path path;
  // What messages call it.
  std::string name;
  int64_t size = 0;
  std::optional<v1::StoredObject> object;
};

absl::StatusOr<Rows> FetchRows(TaskContext& context, const char* key, const std::string& source,
                               const v1::FileRef& uploaded) {
  if (!IsS3Uri(source)) {
    ASSIGN_OR_RETURN(const Path path, context.Download(uploaded, key));
    return Rows{path, uploaded.name(), uploaded.size()};
  }
  const Path path = context.folder / key;
  const absl::StatusOr<v1::StoredObject> object = FetchStoredRows(context, source, path);
  RETURN_IF_ERROR(At(key, object.status()));
  return Rows{path, source, object->size(), *object};
}

absl::Status Tokenize(TaskContext& context, const ModelFolder& model, v1::PreparedJob& job) {
  ASSIGN_OR_RETURN(const DataOptions options, DataOptionsOf(context, model));
  const v1::DataSpec& data = job.spec().data();
  const v1::JobInputs& inputs = context.task.inputs();
  const int64_t uploaded = inputs.train().size() + inputs.eval().size();
  if (uploaded > 0) RETURN_IF_ERROR(context.ReportProgress(v1::PHASE_TOKENIZE, 0, uploaded));
  ASSIGN_OR_RETURN(const Rows train,
                   FetchRows(context, "data.train", data.train(), inputs.train()));
  Rows eval;
  if (data.has_eval()) {
    ASSIGN_OR_RETURN(eval, FetchRows(context, "data.eval", data.eval(), inputs.eval()));
  }
  int64_t before = 0;
  const auto progress = [&](int64_t done, int64_t) {
    return context.ReportProgress(v1::PHASE_TOKENIZE, before + done, train.size + eval.size);
  };
  const auto tokenize = [&](const Rows& rows, const char* output, v1::DataReport& out) {
    RETURN_IF_ERROR(progress(0, 0));
    ASSIGN_OR_RETURN(const DataReport report,
                     PrepareData(rows.path, rows.name, model.config, options,
                                 context.folder / output, progress));
    before += rows.size;
    out = Describe(report, job);
    if (rows.object) *out.mutable_object() = *rows.object;
    return progress(0, 0);
  };
  v1::Preparation& preparation = *job.mutable_preparation();
  RETURN_IF_ERROR(tokenize(train, kTrainTokens, *preparation.mutable_train()));
  if (data.has_eval()) RETURN_IF_ERROR(tokenize(eval, kEvalTokens, *preparation.mutable_eval()));
  return RehearseExport(context, model, options);
}

void CountSteps(int64_t rows, v1::PreparedJob& job) {
  v1::TrainSpec& train = *job.mutable_spec()->mutable_train();
  const BatchOrder order(rows, BatchOptionsOf(job.spec()));
  const int64_t steps = order.TotalSteps(
      train.epochs(), train.has_max_steps() ? std::optional(train.max_steps()) : std::nullopt);
  // A warm-up starts at a rate of 0, so a job of one step must have none.
  if (!train.has_warmup_steps())
    train.set_warmup_steps(std::min(CeilDiv(3 * steps, 100), steps - 1));
  if (train.warmup_steps() >= steps) {
    job.add_warnings(absl::StrCat("train.warmup_steps is ", train.warmup_steps(),
                                  ", but the job has ", steps,
                                  " steps, so the learning rate is never reached"));
  }
  job.mutable_preparation()->set_total_steps(steps);
  job.mutable_preparation()->set_steps_per_epoch(order.steps_per_epoch());
}

absl::Status Measure(const Path& folder, v1::PreparedJob& job) {
  ASSIGN_OR_RETURN(const TokenFile train, TokenFile::Open(folder / kTrainTokens));
  std::optional<TokenFile> eval;
  if (job.preparation().has_eval()) {
    ASSIGN_OR_RETURN(eval, TokenFile::Open(folder / kEvalTokens));
  }
  CountSteps(train.size(), job);
  const DataShape shape = MeasureData(train, eval ? &*eval : nullptr, BatchOptionsOf(job.spec()),
                                      job.preparation().total_steps());
  job.set_longest_row(shape.longest_row);
  job.set_largest_step_tokens(shape.largest_step_tokens);
  job.set_mean_step_tokens(shape.mean_step_tokens);
  job.set_rows_per_step(shape.rows_per_step);
  job.set_rows(shape.rows);
  return absl::OkStatus();
}

absl::Status UploadTokens(const TaskContext& context, v1::PreparedJob& job) {
  ASSIGN_OR_RETURN(*job.mutable_train_tokens(),
                   context.Upload(context.folder / kTrainTokens, kTrainTokens));
  if (job.preparation().has_eval()) {
    ASSIGN_OR_RETURN(*job.mutable_eval_tokens(),
                     context.Upload(context.folder / kEvalTokens, kEvalTokens));
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<v1::TaskEnd> PrepareJob(TaskContext& context) {
  const v1::PrepareTask& task = context.task.prepare();
  v1::TaskEnd end;
  v1::PreparedJob& job = *end.mutable_prepared();
  v1::JobSpec& spec = *job.mutable_spec() = context.task.spec();

  if (!task.has_preview()) RETURN_IF_ERROR(CheckOutputUri(context));
  ASSIGN_OR_RETURN(const ModelFolder model, context.FetchModel(spec.model(), /*weights=*/false));
  if (!model.revision.empty()) spec.mutable_model()->set_revision(model.revision);
  job.set_model_config_json(model.config_json);
  ASSIGN_OR_RETURN(const LoraConfig lora, ResolveLora(context, model, job));
  DescribeModel(model.config, lora, *job.mutable_preparation());
  RETURN_IF_ERROR(task.has_same_data() ? AdoptSharedData(context, job)
                                       : Tokenize(context, model, job));
  *job.mutable_data_warnings() = job.warnings();
  // The others are pinned to a revision.
  if (HasLocalModel(spec) && !task.has_same_data()) {
    ASSIGN_OR_RETURN(*job.mutable_tokenizer_sha256(), HashTokenizer(model.path));
  }
  RETURN_IF_ERROR(Measure(context.folder, job));

  if (task.has_preview()) {
    RETURN_IF_ERROR(SendPreview(context, context.folder / kTrainTokens, model.path));
  }
  if (task.dry_run()) return end;
  // Last, so that a bad row shows before a long download.
  if (!model.revision.empty())
    RETURN_IF_ERROR(context.FetchModel(spec.model(), /*weights=*/true).status());
  RETURN_IF_ERROR(UploadTokens(context, job));
  return end;
}

}  // namespace traind::agent
