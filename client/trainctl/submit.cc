#include <algorithm>

#include "absl/time/clock.h"
#include "client/changed_inputs.h"
#include "client/job_file/job_file.h"
#include "client/job_files.h"
#include "client/job_state.h"
#include "client/paths.h"
#include "client/trainctl/console.h"
#include "client/trainctl/eval.h"
#include "client/trainctl/job_run.h"
#include "client/trainctl/verbs.h"
#include "client/views/before_and_after.h"
#include "client/views/job_report.h"
#include "client/views/json.h"
#include "common/status_macros.h"
#include "job/report/trials.h"
#include "job/scoring/documents.h"

namespace traind::trainctl {
namespace {

using client::OutputFolder;
using client::ShownPath;

// A job's default folder is named after its id, so before it has one only the parent is checked.
OutputFolder FolderFor(const client::JobFile& file, const v1::Job* job, bool overwrite) {
  if (file.spec.output().has_dir()) return {file.spec.output().dir(), overwrite};
  if (job == nullptr) return {file.folder / "out", true};
  return {file.folder / "out" / client::DefaultFolderName(job->spec().name(), job->id()),
          overwrite};
}

absl::StatusOr<std::vector<v1::FileRef>> Download(const Session& session, const v1::Job& job,
                                                  const OutputFolder& folder,
                                                  std::optional<int64_t> checkpoint = {}) {
  std::optional<TransferMeter> meter(std::in_place, "fetching the results");
  ASSIGN_OR_RETURN(
      const client::Installation installation,
      client::FetchResults(session.client(), job.id(), folder, meter->progress(), checkpoint));
  meter.reset();
  for (const Path& path : installation.moved_aside) {
    Note(absl::StrCat("warning: a file of yours was in the way, and is now ", ShownPath(path)));
  }
  for (const Path& path : installation.outdated) {
    Note(absl::StrCat("warning: ", ShownPath(path),
                      " is not of the new adapter; run trainctl merge again"));
  }
  return installation.files;
}

std::string Locations(const v1::Job& job, const OutputFolder& folder,
                      const std::vector<v1::FileRef>& files) {
  views::Facts facts;
  facts.Add("results", Printable(ShownPath(folder.path())));
  if (job.spec().has_evaluation()) {
    facts.Add("predictions", Printable(ShownPath(folder.path() / scoring::kPredictionsFile)));
  }
  // A checkpoint comes without one.
  if (std::ranges::count(files, "report.html", &v1::FileRef::name) > 0) {
    facts.Add("report", Printable(ShownPath(folder.path() / "report.html")));
  }
  for (const char* name : {"held_out.jsonl", "held_out_index.json"}) {
    if (std::ranges::count(files, name, &v1::FileRef::name) == 0) continue;
    facts.Add("held out", Printable(ShownPath(folder.path() / name)));
    break;
  }
  if (const v1::OutputSpec& output = job.spec().output();
      output.has_uri() && job.state() == v1::JOB_STATE_SUCCEEDED) {
    std::string stored = Printable(output.uri());
    if (output.merged() && !job.has_sweep()) stored += " (merged/ is only there)";
    if (output.gguf() && !job.has_sweep()) stored += " (gguf/ is only there)";
    facts.Add("stored", stored);
  }
  if (job.profile() && job.state() == v1::JOB_STATE_SUCCEEDED) {
    facts.Add("trace", Printable(ShownPath(folder.path() / "trace.json")) + " (Perfetto opens it)");
  }
  return facts.Draw(ResultScreen());
}

// The results are here already, so a trial that cannot be asked for is only left out.
std::string ClosingSummary(const Session& session, const v1::Job& job) {
  const std::string report = views::JobReport(job, absl::Now(), ResultScreen());
  const int best = job.sweep().best_trial();
  if (best == 0) return report;
  const absl::StatusOr<v1::Job> trial = session.client().Get(TrialId(job.id(), best));
  const std::string change = trial.ok() ? views::BeforeAndAfter(*trial, ResultScreen()) : "";
  if (change.empty()) return report;
  return absl::StrCat("Trial ", best, " is the best.\n", change, "\n", report);
}

absl::Status Deliver(const Session& session, const v1::Job& job, const OutputFolder& folder,
                     const Arguments& arguments) {
  RETURN_IF_ERROR(ExplainOutcome(job, arguments));
  const absl::StatusOr<std::vector<v1::FileRef>> files = Download(session, job, folder);
  if (!files.ok()) {
    Note(absl::StrCat("The job succeeded, and its results are kept: ",
                      Command(arguments, "fetch", job), " --out DIR"));
    return files.status();
  }
  views::Json result = MessageJson(job);
  result["output_dir"] = folder.path().native();
  PrintResult(arguments.json ? views::JsonLine(result)
                             : absl::StrCat(ClosingSummary(session, job), "\n",
                                            Locations(job, folder, *files)));
  return absl::OkStatus();
}

absl::Status RunToEnd(Session& session, const v1::Job& started, const OutputFolder& folder,
                      const Arguments& arguments) {
  ASSIGN_OR_RETURN(const v1::Job job, SeeThrough(session, started, arguments));
  // `list` asks the coordinator again where the record is stale, so the results come first.
  session.Remember(job).IgnoreError();
  return Deliver(session, job, folder, arguments);
}

absl::Status ResumePrivately(Session& session, const Arguments& arguments) {
  ASSIGN_OR_RETURN(v1::Job job, session.client().Get(arguments.job_id));
  if (job.state() != v1::JOB_STATE_PAUSED) {
    return absl::FailedPreconditionError(
        absl::StrCat("job ", job.id(), " is not paused: it is ", views::StateName(job.state())));
  }
  RETURN_IF_ERROR(client::RefuseChangedInputs(job));
  ASSIGN_OR_RETURN(const Path output, client::RecordedOutputFolder(session.cluster()->folder()));
  if (job.spec().has_evaluation()) return ResumeEvaluation(session, job, output, arguments);
  const OutputFolder folder(output, arguments.overwrite);
  RETURN_IF_ERROR(client::CheckInputsSpared(job.spec(), folder));
  RETURN_IF_ERROR(folder.Check());
  ASSIGN_OR_RETURN(job, ResumeOnNewWorker(session, job, arguments.ranks));
  return RunToEnd(session, job, folder, arguments);
}

}  // namespace

absl::Status Submit(const Arguments& arguments) {
  if (arguments.detach && arguments.server.empty()) {
    return BadInput("--detach needs a server, since a private cluster ends with this command; ",
                    "name one with --server or TRAIND_SERVER");
  }
  if (!arguments.request_id.empty() && arguments.server.empty()) {
    return BadInput("--request-id needs a server, since each private cluster is a new one; name ",
                    "one with --server or TRAIND_SERVER");
  }
  ASSIGN_OR_RETURN(client::JobFile file,
                   client::ReadJobFile(arguments.job_file, arguments.overrides));
  const OutputFolder known = FolderFor(file, nullptr, arguments.overwrite);
  if (file.spec.output().has_dir()) RETURN_IF_ERROR(client::CheckInputsSpared(file.spec, known));
  RETURN_IF_ERROR(known.Check());
  ASSIGN_OR_RETURN(const auto session,
                   Session::ForNewWork(arguments, *file.spec.mutable_resources(), file.spec));
  ASSIGN_OR_RETURN(const v1::Job job, Start(*session, file.spec, arguments));
  if (arguments.detach) {
    PrintResult(arguments.json ? views::JsonLine(MessageJson(job)) : Printable(job.id()) + "\n");
    return absl::OkStatus();
  }
  const OutputFolder folder = FolderFor(file, &job, arguments.overwrite);
  if (session->is_private()) {
    RETURN_IF_ERROR(client::RecordOutputFolder(session->cluster()->folder(), folder.path()));
  }
  Note(absl::StrCat("Submitted job ", job.id(), "."));
  return RunToEnd(*session, job, folder, arguments);
}

absl::Status Resume(const Arguments& arguments) {
  ASSIGN_OR_RETURN(const auto session, Session::ForJob(arguments));
  // A private trial runs under the command that runs its sweep.
  if (session->is_private() && TopJobId(arguments.job_id) == arguments.job_id) {
    return ResumePrivately(*session, arguments);
  }
  ASSIGN_OR_RETURN(const v1::Job job, session->client().Resume(arguments.job_id, arguments.ranks));
  PrintResult(arguments.json ? views::JsonLine(MessageJson(job))
                             : views::StateName(job.state(), ResultScreen()) + "\n");
  return absl::OkStatus();
}

absl::Status Fetch(const Arguments& arguments) {
  if (arguments.out.empty()) return BadInput("--out must name a folder");
  std::error_code ignored;
  const OutputFolder folder(std::filesystem::absolute(arguments.out, ignored), arguments.overwrite);
  RETURN_IF_ERROR(folder.Check());
  ASSIGN_OR_RETURN(const auto session, Session::ForJob(arguments));
  ASSIGN_OR_RETURN(const v1::Job job, session->client().Get(arguments.job_id));
  if (!arguments.checkpoint && client::HasEnded(job) && job.state() != v1::JOB_STATE_SUCCEEDED) {
    if (!OutputFolder(folder.path(), false).Check().ok()) {
      return BadInput("job ", job.id(), " did not succeed, so it may not overwrite results; ",
                      "fetch it into an empty folder");
    }
    Note(absl::StrCat("warning: job ", job.id(), " did not succeed, so its results are partial"));
  }
  ASSIGN_OR_RETURN(const std::vector<v1::FileRef> files,
                   Download(*session, job, folder, arguments.checkpoint));
  PrintResult(arguments.json ? views::JsonLine({{"id", job.id()},
                                                {"output_dir", folder.path().native()},
                                                {"files", views::JsonArray(files)}})
                             : Locations(job, folder, files));
  return absl::OkStatus();
}

}  // namespace traind::trainctl
