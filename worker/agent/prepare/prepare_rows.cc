#include "worker/agent/prepare/prepare_rows.h"

#include <algorithm>

#include "common/printable.h"
#include "common/status_macros.h"
#include "job/requests.h"
#include "job/spec/dataset_uri.h"
#include "job/spec/job_spec.h"
#include "job/spec/s3_uri.h"
#include "worker/agent/datasets/hub_rows.h"
#include "worker/agent/files/stored_files.h"
#include "worker/agent/files/tokenizer_hash.h"
#include "worker/agent/prepare/job_templates.h"
#include "worker/agent/prepare/prepare_evaluation.h"
#include "worker/data/prepare.h"
#include "worker/data/rows/prompt_format.h"
#include "worker/data/text/stop_tokens.h"
#include "worker/data/text/text_codec.h"
#include "worker/task/export_tokenizer.h"

namespace traind::agent {
namespace {

// The files of `data.train` or `data.eval`.
struct Sources {
  std::string key;
  std::vector<std::string> names;
  // One for each name that is no URI.
  std::vector<v1::FileRef> uploads;
};

std::vector<v1::FileRef> UploadsOf(const google::protobuf::RepeatedPtrField<v1::FileRef>& several,
                                   const v1::FileRef& one) {
  if (several.empty()) return {one};
  return {several.begin(), several.end()};
}

// Brings the files to this machine. A lone stored object is noted in `report`.
absl::StatusOr<std::vector<DataFile>> Fetch(TaskContext& context, const Sources& sources,
                                            const HubRows& hub, v1::DataReport& report) {
  std::vector<DataFile> files;
  auto upload = sources.uploads.begin();
  for (const std::string& name : sources.names) {
    const Path path = context.folder / absl::StrCat(sources.key, ".", files.size());
    if (IsHubUri(name)) {
      std::ranges::copy(hub.files.at(name), std::back_inserter(files));
    } else if (IsS3Uri(name)) {
      const absl::StatusOr<v1::StoredObject> object = FetchStoredRows(context, name, path);
      RETURN_IF_ERROR(At(sources.key, object.status()));
      if (sources.names.size() == 1) *report.mutable_object() = *object;
      files.push_back({path, name, object->size(), object->sha256()});
    } else {
      if (upload == sources.uploads.end()) return BadInput(sources.key, " lacks a file's upload");
      RETURN_IF_ERROR(context.DownloadInput(*upload, path.filename()).status());
      files.push_back({path, upload->name(), upload->size(), upload->sha256()});
      ++upload;
    }
  }
  return files;
}

absl::StatusOr<DataRequest> FetchAll(TaskContext& context, const HubRows& hub,
                                     v1::PreparedJob& job) {
  const v1::JobSpec& spec = job.spec();
  const v1::JobInputs& inputs = context.task.inputs();
  const Sources train{"data.train", TrainFiles(spec),
                      UploadsOf(inputs.train_files(), inputs.train())};
  const Sources eval{"data.eval", EvalFiles(spec), UploadsOf(inputs.eval_files(), inputs.eval())};
  int64_t uploaded = 0;
  for (const Sources* sources : {&train, &eval}) {
    for (const v1::FileRef& file : sources->uploads) uploaded += file.size();
  }
  if (uploaded > 0) RETURN_IF_ERROR(context.ReportProgress(v1::PHASE_TOKENIZE, 0, uploaded));

  DataRequest request{.train_tokens = context.folder / kTrainTokens,
                      .eval_tokens = context.folder / kEvalTokens};
  v1::Preparation& preparation = *job.mutable_preparation();
  ASSIGN_OR_RETURN(request.train, Fetch(context, train, hub, *preparation.mutable_train()));
  if (!eval.names.empty()) {
    ASSIGN_OR_RETURN(request.eval, Fetch(context, eval, hub, *preparation.mutable_eval()));
  }
  if (spec.data().has_eval_fraction()) request.eval_fraction = spec.data().eval_fraction();
  return request;
}

absl::Status Tokenize(TaskContext& context, const ModelConfig& model, const DataOptions& options,
                      EvalRows& eval_rows, v1::PreparedJob& job) {
  ASSIGN_OR_RETURN(const HubRows hub, FetchHubRows(context, options, job));
  ASSIGN_OR_RETURN(DataRequest request, FetchAll(context, hub, job));
  RETURN_IF_ERROR(eval_rows.Follow(request));
  const auto progress = [&](int64_t done, int64_t total) {
    // Many batches of rows may come from one read of a compressed file.
    context.watchdog.Advance();
    return context.ReportProgress(v1::PHASE_TOKENIZE, done, total);
  };
  ASSIGN_OR_RETURN(const PreparedData data, PrepareData(request, model, options, progress));
  job.mutable_preparation()->mutable_train()->MergeFrom(data.train);
  if (data.eval) job.mutable_preparation()->mutable_eval()->MergeFrom(*data.eval);
  for (const std::string& warning : data.warnings) job.add_warnings(PrintableLines(warning));
  for (const auto& [id, text] : data.added_tokens) {
    v1::NamedToken& token = *job.add_trained_special_tokens();
    token.set_id(id);
    token.set_text(text);
  }
  if (!job.spec().has_evaluation() || options.train_on != TrainOn::kEverything) {
    return absl::OkStatus();
  }
  return LabelAnswers(request, model, options, data, progress, job);
}

absl::Status EncodeSamplePrompt(const TextCodec& codec, std::string prompt,
                                const ModelConfig& model, const DataOptions& options,
                                v1::PreparedJob& job) {
  if (options.prompt_format) {
    ASSIGN_OR_RETURN(const PromptFormat format, PromptFormat::Parse(*options.prompt_format));
    prompt = format.FillWith(prompt);
  }
  ASSIGN_OR_RETURN(const std::vector<int32_t> ids, codec.EncodePrompt(prompt, options.system));
  if (std::ssize(ids) > options.max_length) {
    return BadInput("it has ", ids.size(), " tokens, and ",
                    options.max_length_is_context ? "the model's context" : "data.max_length",
                    " is ", options.max_length, "; shorten it");
  }
  if (const int32_t id = std::ranges::max(ids); id >= model.vocab_size) {
    return BadInput("it has the token id ", id, ", which the model lacks");
  }
  job.add_sample_prompts()->mutable_ids()->Assign(ids.begin(), ids.end());
  return absl::OkStatus();
}

// With the tokenizer and template of `export_folder`, as whoever uses the adapter will.
absl::Status EncodeSamplePrompts(const TaskContext& context, const ModelFolder& model,
                                 const DataOptions& options, const Path& export_folder,
                                 v1::PreparedJob& job) {
  const auto& prompts = job.spec().train().sample_prompts();
  if (prompts.empty()) return absl::OkStatus();
  ASSIGN_OR_RETURN(const auto codec, TextCodec::Open({model.path, export_folder}));
  for (int i = 0; i < prompts.size(); ++i) {
    RETURN_IF_ERROR(context.CheckStop());
    RETURN_IF_ERROR(At(absl::StrCat("prompt ", i + 1),
                       EncodeSamplePrompt(codec, prompts[i], model.config, options, job)));
  }
  job.mutable_stop_tokens()->Assign(codec.StopTokens().begin(), codec.StopTokens().end());
  return absl::OkStatus();
}

// For answers to evaluation rows. Rows of ids need no working tokenizer.
std::vector<int32_t> StopTokensIn(const TextFolders& folders) {
  const absl::StatusOr<TextCodec> codec = TextCodec::Open(folders);
  return codec.ok() ? codec->StopTokens()
                    : ReadStopTokens(folders).value_or(std::vector<int32_t>());
}

}  // namespace

absl::Status PrepareRows(TaskContext& context, const ModelFolder& model, EvalRows& eval_rows,
                         v1::PreparedJob& job) {
  ASSIGN_OR_RETURN(DataOptions options, DataOptionsOf(job.spec(), model.config));
  options.model_folder = model.path;
  options.adapter_folder = AdapterTextFolder(context, model.path, job);
  options.now = context.task.prepare().template_time();
  options.stop = context.stop;
  ASSIGN_OR_RETURN(options.custom_templates,
                   ResolveTemplates(context, {model.path, options.adapter_folder}));
  job.mutable_chat_templates()->insert(options.custom_templates.begin(),
                                       options.custom_templates.end());
  RETURN_IF_ERROR(Tokenize(context, model.config, options, eval_rows, job));

  // The export copies these files, and a broken one must not be found only after training.
  const Path rehearsal = context.folder / "rehearsal";
  if (job.spec().output().merged()) RETURN_IF_ERROR(ReadStopTokens(model.path).status());
  const TrainedText text = TrainedTextOf(job, {model.path, options.adapter_folder});
  RETURN_IF_ERROR(ExportTokenizer(text, rehearsal));
  if (job.spec().output().gguf()) {
    GgufMetadata unused;
    RETURN_IF_ERROR(
        At("output.gguf", ExportGgufText(GgufTextOf(job.spec(), {model.path, rehearsal}),
                                         model.config, rehearsal / "gguf", unused)));
    if (options.prompt_format) job.add_warnings(kGgufLacksPromptFormat);
  }
  RETURN_IF_ERROR(
      At("train.sample_prompts", EncodeSamplePrompts(context, model, options, rehearsal, job)));
  if (job.preparation().has_eval() && job.stop_tokens().empty()) {
    for (const int32_t id : StopTokensIn({model.path, rehearsal})) job.add_stop_tokens(id);
  }
  // The others are pinned to a revision.
  if (HasLocalModel(job.spec())) {
    ASSIGN_OR_RETURN(*job.mutable_tokenizer_sha256(), HashTokenizer(model.path));
  }
  return absl::OkStatus();
}

}  // namespace traind::agent
