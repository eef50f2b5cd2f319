#include "absl/time/clock.h"
#include "client/job_file/job_file.h"
#include "client/job_files.h"
#include "client/job_state.h"
#include "client/paths.h"
#include "client/trainctl/console.h"
#include "client/trainctl/progress.h"
#include "client/trainctl/verbs.h"
#include "client/views/job_report.h"
#include "client/views/json.h"
#include "common/status_macros.h"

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

std::string Command(const Arguments& arguments, std::string_view verb, const v1::Job& job) {
  return absl::StrCat("trainctl ", arguments.server.empty() ? "" : "--server ", arguments.server,
                      arguments.server.empty() ? "" : " ", verb, " ", job.id());
}

absl::StatusOr<v1::Job> Start(const Session& session, const v1::JobSpec& spec, bool profile) {
  v1::SubmitJobRequest request;
  *request.mutable_spec() = spec;
  request.set_profile(profile);
  ASSIGN_OR_RETURN(*request.mutable_inputs(), UploadWithMeter(session, spec));
  ASSIGN_OR_RETURN(const v1::Job job, session.client().Submit(request));
  RETURN_IF_ERROR(session.Remember(job));
  return job;
}

// A private job cannot outlive this command, so an interrupt cancels it.
absl::StatusOr<v1::Job> SeeThrough(Session& session, const v1::Job& job,
                                   const Arguments& arguments) {
  const absl::StatusOr<v1::Job> ended = Follow(session, job, stderr);
  if (ended.ok() || !Interrupted()) return ended;
  if (!session.is_private()) {
    return absl::CancelledError(absl::StrCat(
        "stopped following; the job goes on:\n  ", Command(arguments, "watch", job), "\n  ",
        Command(arguments, "fetch", job), " --out DIR\n  ", Command(arguments, "cancel", job)));
  }
  ClearInterrupt();
  Note("Cancelling the job.");
  const absl::Status cancelled = session.client().Cancel(job.id()).status();
  if (!cancelled.ok() && !absl::IsFailedPrecondition(cancelled)) return cancelled;
  return session.client().Wait(job.id());
}

absl::StatusOr<std::vector<v1::FileRef>> Download(const Session& session, const v1::Job& job,
                                                  const OutputFolder& folder) {
  std::optional<TransferMeter> meter(std::in_place, "fetching the results");
  ASSIGN_OR_RETURN(const client::Installation installation,
                   client::FetchResults(session.client(), job.id(), folder, meter->progress()));
  meter.reset();
  for (const Path& path : installation.moved_aside) {
    Note(absl::StrCat("warning: a file of yours was in the way, and is now ", ShownPath(path)));
  }
  return installation.files;
}

std::string Locations(const v1::Job& job, const OutputFolder& folder) {
  views::Facts facts;
  facts.Add("results", Printable(ShownPath(folder.path())));
  if (job.profile() && job.state() == v1::JOB_STATE_SUCCEEDED) {
    facts.Add("trace", Printable(ShownPath(folder.path() / "trace.json")) + " (Perfetto opens it)");
  }
  return facts.Draw(ResultScreen());
}

absl::Status Deliver(const Session& session, const v1::Job& job, const OutputFolder& folder,
                     const Arguments& arguments) {
  if (const absl::Status outcome = client::OutcomeOf(job); !outcome.ok()) {
    if (arguments.json) PrintResult(views::JsonObject(job).Line());
    if (job.attempts_size() > 0) Note("For the job's log: " + Command(arguments, "logs", job));
    return outcome;
  }
  if (const absl::Status fetched = Download(session, job, folder).status(); !fetched.ok()) {
    Note(absl::StrCat("The job succeeded, and its results are kept: ",
                      Command(arguments, "fetch", job), " --out DIR"));
    return fetched;
  }
  PrintResult(arguments.json
                  ? views::JsonObject(job).Set("output_dir", folder.path().native()).Line()
                  : absl::StrCat(views::JobReport(job, absl::Now(), ResultScreen()), "\n",
                                 Locations(job, folder)));
  return absl::OkStatus();
}

}  // namespace

absl::Status Submit(const Arguments& arguments) {
  if (arguments.detach && arguments.server.empty()) {
    return BadInput("--detach needs a server, since a private cluster ends with this command; ",
                    "name one with --server or TRAIND_SERVER");
  }
  ASSIGN_OR_RETURN(client::JobFile file,
                   client::ReadJobFile(arguments.job_file, arguments.overrides));
  RETURN_IF_ERROR(FolderFor(file, nullptr, arguments.overwrite).Check());
  ASSIGN_OR_RETURN(const auto session,
                   Session::ForNewWork(arguments, *file.spec.mutable_resources()));
  ASSIGN_OR_RETURN(v1::Job job, Start(*session, file.spec, arguments.profile));
  if (arguments.detach) {
    PrintResult(arguments.json ? views::JsonObject(job).Line() : Printable(job.id()) + "\n");
    return absl::OkStatus();
  }
  Note(absl::StrCat("Submitted job ", job.id(), "."));
  ASSIGN_OR_RETURN(job, SeeThrough(*session, job, arguments));
  // `list` asks the coordinator again where the record is stale, so the results come first.
  session->Remember(job).IgnoreError();
  return Deliver(*session, job, FolderFor(file, &job, arguments.overwrite), arguments);
}

absl::Status Fetch(const Arguments& arguments) {
  if (arguments.out.empty()) return BadInput("--out must name a folder");
  std::error_code ignored;
  const OutputFolder folder(std::filesystem::absolute(arguments.out, ignored), arguments.overwrite);
  RETURN_IF_ERROR(folder.Check());
  ASSIGN_OR_RETURN(const auto session, Session::ForJob(arguments));
  ASSIGN_OR_RETURN(const v1::Job job, session->client().Get(arguments.job_id));
  if (client::HasEnded(job) && job.state() != v1::JOB_STATE_SUCCEEDED) {
    if (!OutputFolder(folder.path(), false).Check().ok()) {
      return BadInput("job ", job.id(), " did not succeed, so it may not overwrite results; ",
                      "fetch it into an empty folder");
    }
    Note(absl::StrCat("warning: job ", job.id(), " did not succeed, so it has no adapter"));
  }
  ASSIGN_OR_RETURN(const std::vector<v1::FileRef> files, Download(*session, job, folder));
  PrintResult(arguments.json ? views::JsonObject()
                                   .Set("id", job.id())
                                   .Set("output_dir", folder.path().native())
                                   .Set("files", views::JsonObjects(files))
                                   .Line()
                             : Locations(job, folder));
  return absl::OkStatus();
}

}  // namespace traind::trainctl
