#include "worker/agent/prepare/prepare_task.h"

#include <algorithm>

#include "common/bytes.h"
#include "common/status_macros.h"
#include "job/requests.h"
#include "job/spec/job_spec.h"
#include "plan/data_shape.h"
#include "worker/agent/files/same_base.h"
#include "worker/agent/files/stored_files.h"
#include "worker/agent/prepare/eval_rows.h"
#include "worker/agent/prepare/initial_adapter.h"
#include "worker/agent/prepare/label_balance.h"
#include "worker/agent/prepare/lora_choice.h"
#include "worker/agent/prepare/prepare_evaluation.h"
#include "worker/agent/prepare/prepare_rows.h"
#include "worker/agent/prepare/preview.h"
#include "worker/agent/prepare/reference_adapter.h"
#include "worker/agent/prepare/shared_data.h"
#include "worker/agent/prepare/unlearned_tokens.h"
#include "worker/data/text/probe_rows.h"

namespace traind::agent {
namespace {

void DescribeModel(const ModelConfig& model, const LoraConfig& lora, v1::Preparation& out) {
  out.set_model_type(model.model_type);
  out.set_model_parameters(CountParameters(model));
  out.set_model_layers(NumberOfLayer(model, model.num_layers()));
  out.set_adapter_parameters(LayOutAdapters(model, lora).elements);
  for (const ModuleId id : lora.targets) {
    v1::AdaptedModule& module = *out.add_modules();
    module.set_layer(NumberOfLayer(model, id.layer));
    module.set_module(NameOf(model, id.module));
  }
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

void SetShape(const DataShape& shape, v1::PreparedJob& job) {
  job.set_longest_row(shape.longest_row);
  job.set_longest_pair(shape.longest_pair);
  job.set_largest_step_tokens(shape.largest_step_tokens);
  job.set_mean_step_tokens(shape.mean_step_tokens);
  job.set_rows_per_step(shape.rows_per_step);
  job.set_rows(shape.rows);
  job.set_shared_prefix(shape.shared_prefix);
  job.set_largest_step_distinct_tokens(shape.largest_step_distinct_tokens);
}

absl::Status Measure(const Path& folder, const ModelConfig& model, const DataOptions& options,
                     v1::PreparedJob& job) {
  ASSIGN_OR_RETURN(const TokenFile train, TokenFile::Open(folder / kTrainTokens));
  std::optional<TokenFile> eval;
  if (job.preparation().has_eval()) {
    ASSIGN_OR_RETURN(eval, TokenFile::Open(folder / kEvalTokens));
  }
  CountSteps(train.size(), job);
  const RowRules rules{options.row_kind, job.spec().train().share_prefixes(),
                       model.ropes.front().short_length, options.max_length};
  ASSIGN_OR_RETURN(const DataShape shape,
                   MeasureData(train, eval ? &*eval : nullptr, BatchOptionsOf(job.spec()),
                               job.preparation().total_steps(), rules));
  SetShape(shape, job);
  return absl::OkStatus();
}

// For a plan with no data: the largest steps that the job allows.
void AssumeFullRows(const ModelConfig& model, RowKind kind, v1::PreparedJob& job) {
  const v1::TrainSpec& train = job.spec().train();
  const int64_t length = job.spec().data().max_length();
  const int64_t rows = train.global_batch_size();
  const int64_t pair = kind == RowKind::kPair ? 2 * length : 0;
  const int64_t tokens = rows * std::max(length, pair);
  SetShape({.longest_row = length,
            .largest_step_tokens = tokens,
            .mean_step_tokens = tokens,
            .rows_per_step = rows,
            .rows = rows,
            .largest_step_distinct_tokens = tokens,
            .longest_pair = pair},
           job);
  // There may be no tokenizer either, so each byte of a sample prompt counts as a token.
  for (const std::string& prompt : train.sample_prompts()) {
    job.add_sample_prompts()->mutable_ids()->resize(std::min(std::ssize(prompt), length), 0);
  }
  job.mutable_preparation()->set_total_steps(train.max_steps());
  job.add_warnings(absl::StrCat("data.train is not set, so this plan assumes steps of ", rows,
                                " x ", length, " tokens (train.global_batch_size x ",
                                "data.max_length), in rows that share no prefix"));
  if (length > model.max_positions) {
    job.add_warnings(absl::StrCat("data.max_length is more than the ", model.max_positions,
                                  " positions the model was made for"));
  }
}

absl::Status PrepareTokens(TaskContext& context, const ModelFolder& model, EvalRows& eval_rows,
                           v1::PreparedJob& job) {
  ASSIGN_OR_RETURN(const DataOptions options, DataOptionsOf(job.spec(), model.config));
  if (!job.spec().data().has_train()) {
    AssumeFullRows(model.config, options.row_kind, job);
    return absl::OkStatus();
  }
  const int earlier = job.warnings_size();
  RETURN_IF_ERROR(context.task.prepare().has_same_data()
                      ? AdoptSharedData(context, job)
                      : PrepareRows(context, model, eval_rows, job));
  job.mutable_data_warnings()->Assign(job.warnings().begin() + earlier, job.warnings().end());
  WarnOfLabelBalance(job);
  WarnOfDroppedSettings(context.InitialAdapterFolder(), job);
  RETURN_IF_ERROR(Measure(context.folder, model.config, options, job));
  if (!job.spec().has_evaluation()) return absl::OkStatus();
  job.mutable_preparation()->clear_total_steps();
  job.mutable_preparation()->clear_steps_per_epoch();
  WarnOfTrainedRows(context.InitialAdapterFolder(), job);
  return MeasureAnswers(context.folder, model.config, job);
}

void AddProbeRows(const TaskContext& context, const ModelFolder& model, v1::PreparedJob& job) {
  const v1::PrepareTask& task = context.task.prepare();
  if (task.has_same_data()) {
    *job.mutable_probe_rows() = task.same_data().probe_rows();
    return;
  }
  const TextFolders folders{model.path, context.InitialAdapterFolder()};
  for (const std::vector<int32_t>& ids : EncodeProbeRows(folders, model.config.vocab_size)) {
    job.add_probe_rows()->mutable_ids()->Assign(ids.begin(), ids.end());
  }
}

absl::Status UploadTokens(const TaskContext& context, v1::PreparedJob& job) {
  const auto upload = [&](const char* name, v1::FileRef* file) -> absl::Status {
    ASSIGN_OR_RETURN(*file, context.Upload(context.folder / name, name));
    return absl::OkStatus();
  };
  if (!job.spec().has_evaluation())
    RETURN_IF_ERROR(upload(kTrainTokens, job.mutable_train_tokens()));
  if (job.preparation().has_eval()) RETURN_IF_ERROR(upload(kEvalTokens, job.mutable_eval_tokens()));
  if (job.has_answer_tokens()) RETURN_IF_ERROR(upload(kAnswerTokens, job.mutable_answer_tokens()));
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<v1::TaskEnd> PrepareJob(TaskContext& context) {
  const v1::PrepareTask& task = context.task.prepare();
  v1::TaskEnd end;
  v1::PreparedJob& job = *end.mutable_prepared();
  v1::JobSpec& spec = *job.mutable_spec() = context.task.spec();

  if (!task.has_preview()) RETURN_IF_ERROR(CheckOutputUri(context));
  const BaseWatch base(context);
  ASSIGN_OR_RETURN(const InitialAdapter initial, InitialAdapter::Fetch(context));
  ASSIGN_OR_RETURN(const ModelFolder model, initial.FetchBase());
  initial.Complete(model, spec);
  if (task.has_same_base()) {
    RETURN_IF_ERROR(CheckSameText(context, model, task.same_base()));
    job.set_weights_sha256(task.same_base().weights_sha256());
  }
  if (!model.revision.empty()) spec.mutable_model()->set_revision(model.revision);
  job.set_model_config_json(model.config_json);
  RETURN_IF_ERROR(ResolveLora(initial, model, job).status());
  if (spec.has_evaluation()) RETURN_IF_ERROR(ResolveReference(context, model.config, job));
  EvalRows eval_rows(context);
  RETURN_IF_ERROR(PrepareTokens(context, model, eval_rows, job));

  if (task.has_preview()) {
    const Path tokens = context.folder / (task.preview().eval() ? kEvalTokens : kTrainTokens);
    RETURN_IF_ERROR(SendPreview(context, tokens, eval_rows.places(), model.path));
  }
  // Last, so that a bad row shows before a long download.
  if (!task.dry_run() && !model.revision.empty())
    RETURN_IF_ERROR(context.FetchModel(spec.model(), /*weights=*/true).status());
  RETURN_IF_ERROR(initial.CheckBase(model, job));
  if (!task.has_preview() && spec.data().has_train()) {
    RETURN_IF_ERROR(AddUnlearnedTokens(context, model, job));
  }
  ASSIGN_OR_RETURN(const LoraConfig lora, LoraConfigOf(job, model.config));
  DescribeModel(model.config, HasAdapter(spec) ? lora : LoraConfig(), *job.mutable_preparation());
  if (task.dry_run()) return end;
  if (!spec.has_evaluation()) AddProbeRows(context, model, job);
  if (task.hash_weights() && HasLocalModel(spec)) {
    ASSIGN_OR_RETURN(*job.mutable_weights_sha256(), HashWeights(context, model));
  }
  RETURN_IF_ERROR(base.CheckReadWhole());
  RETURN_IF_ERROR(eval_rows.Upload(job));
  RETURN_IF_ERROR(UploadTokens(context, job));
  return end;
}

}  // namespace traind::agent
