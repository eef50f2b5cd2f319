#include "client/trainctl/eval.h"

#include <google/protobuf/text_format.h>

#include "absl/strings/str_replace.h"
#include "client/job_file/job_file.h"
#include "client/job_state.h"
#include "client/paths.h"
#include "client/trainctl/console.h"
#include "client/trainctl/job_run.h"
#include "client/trainctl/predictions_file.h"
#include "client/trainctl/verbs.h"
#include "client/views/evaluation.h"
#include "client/views/json.h"
#include "common/sha256.h"
#include "common/status_macros.h"
#include "job/scoring/documents.h"
#include "job/spec/adapter_files.h"
#include "job/spec/job_spec.h"
#include "job/spec/objective_keys.h"

namespace traind::trainctl {
namespace {

// Past a link, ".." cannot be resolved from the text alone.
Path FromWorkingFolder(const Path& path) {
  std::error_code ignored;
  const Path absolute = std::filesystem::absolute(path, ignored);
  const Path folder = std::filesystem::weakly_canonical(absolute.parent_path(), ignored);
  return folder.empty() ? absolute : folder / absolute.filename();
}

absl::Status SetAdapter(const std::string& given, v1::JobSpec& spec) {
  const Path folder = FromWorkingFolder(Path(given) / "").parent_path();
  for (const Path& file : {folder / "adapter_config.json", AdapterWeightsIn(folder)}) {
    std::error_code ignored;
    if (!given.empty() && std::filesystem::is_regular_file(file, ignored)) continue;
    return BadInput("--adapter needs ", client::ShownPath(file),
                    "; name the folder of a PEFT adapter, such as out/adapter");
  }
  if (Printable(folder.native()) != folder.native()) {
    return BadInput("--adapter leads to ", folder.native(), ", which is not plain UTF-8 text; ",
                    "rename that folder");
  }
  spec.mutable_lora()->set_init_from(folder.native());
  return absl::OkStatus();
}

absl::StatusOr<v1::JobSpec> EvaluationSpecOf(const Arguments& arguments) {
  ASSIGN_OR_RETURN(client::JobFile file,
                   client::ReadJobFile(arguments.job_file, arguments.overrides));
  v1::JobSpec& spec = file.spec;
  spec.mutable_evaluation()->set_continued(spec.lora().has_init_from());
  if (spec.lora().has_init_from() && LearnsPreferences(spec)) {
    spec.mutable_evaluation()->set_reference(spec.lora().init_from());
  }
  if (arguments.max_new_tokens)
    spec.mutable_evaluation()->set_max_tokens(*arguments.max_new_tokens);
  if (const std::vector<SpecProblem> problems = CheckSpec(spec); !problems.empty()) {
    return BadInput(arguments.job_file, ": ", problems[0].field, " ", problems[0].message);
  }
  if (arguments.adapter) RETURN_IF_ERROR(SetAdapter(*arguments.adapter, spec));
  for (const v1::SweepAxis& axis : spec.sweep().axes()) {
    const std::string& key = axis.key();
    // An adapter says how its base was held.
    const bool matters = (key.starts_with("model.") && !arguments.adapter) ||
                         (key.starts_with("data.") && key != "data.shuffle") || IsObjectiveKey(key);
    if (!matters) continue;
    Note(absl::StrCat("warning: the sweep varies ", key,
                      ", and an evaluation does not; give a trial's value with --set"));
  }
  spec.clear_sweep();
  spec.clear_output();
  return spec;
}

absl::Status CheckNoInput(const Path& out, const v1::JobSpec& spec, const Arguments& arguments) {
  std::vector<std::string> inputs = TrainFiles(spec);
  for (std::string& file : EvalFiles(spec)) inputs.push_back(std::move(file));
  inputs.insert(inputs.end(), {arguments.job_file, spec.data().template_()});
  std::error_code ignored;
  for (const Path folder :
       {spec.lora().init_from(), spec.evaluation().reference(), spec.model().source()}) {
    if (folder.is_absolute()) inputs.push_back(folder / out.filename());
  }
  for (const std::string& input : inputs) {
    if (!std::filesystem::equivalent(input, out, ignored)) continue;
    return BadInput(client::ShownPath(out),
                    " is one of the job's own files; give --out another name");
  }
  return absl::OkStatus();
}

// Of all that decides the predictions. A file's name depends on the working folder.
std::string DigestOf(v1::JobSpec spec, const v1::JobInputs& inputs) {
  spec.clear_resources();
  std::string text;
  // Unlike the wire format, it has a map's entries in order.
  if (!google::protobuf::TextFormat::PrintToString(spec, &text)) text.clear();
  const views::Json fields = MessageJson(inputs).flatten();
  for (const auto& [key, value] : fields.items()) {
    if (key.ends_with("/sha256")) absl::StrAppend(&text, key, value.dump());
  }
  return Sha256().Add(text).Finish();
}

struct Underway {
  std::unique_ptr<Session> session;
  v1::Job job;
};

// The job that an earlier command left unfinished, if that asked for the same and can go on.
absl::StatusOr<std::optional<Underway>> FindUnfinished(const PredictionsFile::Unfinished& noted,
                                                       const v1::JobSpec& spec,
                                                       const Arguments& arguments) {
  if (noted.job_id.empty()) return std::nullopt;
  Session::Result session = Session::ForJob(arguments, noted.job_id);
  absl::StatusOr<v1::Job> job =
      session.ok() ? (*session)->client().Get(noted.job_id) : session.status();
  if (absl::IsNotFound(job.status()) || absl::IsPermissionDenied(job.status())) return std::nullopt;
  RETURN_IF_ERROR(job.status());
  if (client::HasEnded(*job) && job->state() != v1::JOB_STATE_SUCCEEDED) return std::nullopt;
  ASSIGN_OR_RETURN(const v1::JobInputs inputs, UploadWithMeter(**session, spec));
  if (DigestOf(spec, inputs) != noted.digest) return std::nullopt;
  Note(absl::StrCat("Going on with job ", job->id(), ", which has ",
                    views::Plural(job->evaluation().rows(), "prediction"), "."));
  if ((*session)->is_private() && job->state() == v1::JOB_STATE_PAUSED) {
    ASSIGN_OR_RETURN(*job, ResumeOnNewWorker(**session, *job, std::nullopt));
  }
  return Underway{*std::move(session), *std::move(job)};
}

absl::StatusOr<Underway> StartEvaluation(v1::JobSpec spec, PredictionsFile* file,
                                         const Arguments& arguments) {
  if (file != nullptr) {
    ASSIGN_OR_RETURN(auto earlier, FindUnfinished(file->unfinished(), spec, arguments));
    if (earlier) return *std::move(earlier);
    RETURN_IF_ERROR(file->CheckFree());
  }
  ASSIGN_OR_RETURN(auto session, Session::ForNewWork(arguments, *spec.mutable_resources(), spec));
  ASSIGN_OR_RETURN(v1::Job job, Start(*session, spec, arguments));
  if (file != nullptr) RETURN_IF_ERROR(file->Remember({job.id(), DigestOf(spec, job.inputs())}));
  if (session->is_private()) {
    RETURN_IF_ERROR(client::RecordOutputFolder(session->cluster()->folder(),
                                               file != nullptr ? file->path() : Path()));
  }
  Note(absl::StrCat("Submitted job ", job.id(), ", which evaluates ", views::Evaluated(spec), "."));
  return Underway{std::move(session), std::move(job)};
}

// An interrupt ends the wait before the job has stopped, so there may be more.
absl::Status CatchUp(const Session& session, const v1::Job& job, const EventListener& listener) {
  v1::WatchJobRequest request;
  request.set_job_id(job.id());
  request.set_stop_at_present(true);
  absl::Status heard;
  RETURN_IF_ERROR(session.client().Watch(request, [&](const v1::Event& event) {
    if (heard.ok()) heard = listener(event);
  }));
  return heard;
}

void PrintEvaluation(const v1::Job& job, const PredictionsFile* file, const Arguments& arguments) {
  if (arguments.json) {
    const v1::LoraSpec& lora = job.spec().lora();
    views::Json result = {{"id", job.id()}};
    result.update(scoring::ResultJson(job.evaluation()));
    result["adapter"] = lora.has_init_from() ? views::Json(lora.init_from()) : views::Json();
    result["predictions"] = file != nullptr ? views::Json(file->path().native()) : views::Json();
    result["warnings"] = MessageJson(job)["warnings"];
    return PrintResult(views::JsonLine(result));
  }
  views::Facts facts;
  facts.Add("model", Printable(job.spec().model().source()));
  views::AddEvaluation(job, facts);
  facts.Add("predictions",
            Printable(file != nullptr ? client::ShownPath(file->path())
                                      : Command(arguments, "fetch", job) + " --out DIR"));
  PrintResult(facts.Draw(ResultScreen()) + views::LabelTable(job, ResultScreen()));
}

absl::Status FinishEvaluation(Session& session, const v1::Job& started, PredictionsFile* file,
                              const Arguments& arguments) {
  const auto write = [&](const v1::Event& event) {
    return file != nullptr && event.has_prediction() ? file->Add(event.prediction())
                                                     : absl::OkStatus();
  };
  absl::StatusOr<v1::Job> job = SeeThrough(session, started, arguments, write);
  if (file != nullptr && !(job.ok() && client::HasEnded(*job))) {
    Note("Finished rows are kept. The same eval command goes on from there.");
  }
  RETURN_IF_ERROR(job.status());
  session.Remember(*job).IgnoreError();
  if (file != nullptr) {
    if (file->rows() < job->evaluation().rows()) RETURN_IF_ERROR(CatchUp(session, *job, write));
    if (client::HasEnded(*job)) RETURN_IF_ERROR(file->Finish());
  }
  // A worker knows the adapter only by the key that stands for it.
  if (arguments.adapter && job->has_error()) {
    absl::StrReplaceAll({{"lora.init_from", "--adapter"}}, job->mutable_error()->mutable_message());
  }
  RETURN_IF_ERROR(ExplainOutcome(*job, arguments));
  PrintEvaluation(*job, file, arguments);
  return absl::OkStatus();
}

}  // namespace

absl::Status Eval(const Arguments& arguments) {
  ASSIGN_OR_RETURN(const v1::JobSpec spec, EvaluationSpecOf(arguments));
  std::unique_ptr<PredictionsFile> file;
  if (!arguments.out.empty()) {
    const Path out = FromWorkingFolder(arguments.out);
    RETURN_IF_ERROR(CheckNoInput(out, spec, arguments));
    ASSIGN_OR_RETURN(file, PredictionsFile::Open(out, arguments.overwrite));
  }
  ASSIGN_OR_RETURN(const Underway run, StartEvaluation(spec, file.get(), arguments));
  return FinishEvaluation(*run.session, run.job, file.get(), arguments);
}

absl::Status ResumeEvaluation(Session& session, const v1::Job& job, const Path& out,
                              const Arguments& arguments) {
  std::unique_ptr<PredictionsFile> file;
  if (!out.empty()) {
    ASSIGN_OR_RETURN(file, PredictionsFile::Open(out, arguments.overwrite));
    // A later evaluation has taken the file over.
    if (file->unfinished().job_id != job.id()) file.reset();
  }
  ASSIGN_OR_RETURN(const v1::Job resumed, ResumeOnNewWorker(session, job, arguments.ranks));
  return FinishEvaluation(session, resumed, file.get(), arguments);
}

}  // namespace traind::trainctl
