#include "client/trainctl/job_run.h"

#include "client/job_state.h"
#include "client/trainctl/console.h"
#include "client/trainctl/shell_word.h"
#include "client/views/json.h"
#include "common/printable.h"
#include "common/status_macros.h"

namespace traind::trainctl {
namespace {

// The flags that reach the same coordinator, each after a space.
std::string ServerFlags(const Arguments& arguments) {
  if (arguments.server.empty()) return "";
  const DialOptions& dial = arguments.dial;
  return absl::StrCat(" --server ", ShellWord(arguments.server), dial.tls ? " --tls" : "",
                      dial.tls_ca.empty() ? "" : " --tls-ca " + ShellWord(dial.tls_ca),
                      dial.token_file.empty() ? "" : " --token-file " + ShellWord(dial.token_file),
                      dial.insecure ? " --insecure" : "");
}

// What a private job's new worker must offer.
v1::ResourceSpec ResourcesToResume(const v1::Job& job, std::optional<int> ranks) {
  v1::ResourceSpec resources = job.spec().resources();
  if (!job.attempts().empty()) {
    const v1::Plan& plan = job.attempts().rbegin()->plan();
    resources.set_device(plan.device() == v1::DEVICE_KIND_CUDA ? "cuda" : "cpu");
    if (!resources.has_ranks()) resources.set_ranks(plan.ranks_size());
  }
  if (ranks) resources.set_ranks(*ranks);
  return resources;
}

}  // namespace

std::string Command(const Arguments& arguments, std::string_view verb, const v1::Job& job) {
  return absl::StrCat("trainctl", ServerFlags(arguments), " ", verb, " ", job.id());
}

absl::StatusOr<v1::Job> Start(const Session& session, const v1::JobSpec& spec,
                              const Arguments& arguments) {
  v1::SubmitJobRequest request;
  *request.mutable_spec() = spec;
  request.set_profile(arguments.profile);
  request.set_request_id(Printable(arguments.request_id));
  ASSIGN_OR_RETURN(*request.mutable_inputs(), UploadWithMeter(session, spec));
  ASSIGN_OR_RETURN(const v1::Job job, session.client().Submit(request));
  RETURN_IF_ERROR(session.Remember(job));
  return job;
}

absl::StatusOr<v1::Job> SeeThrough(Session& session, const v1::Job& job, const Arguments& arguments,
                                   const EventListener& listener) {
  const absl::StatusOr<v1::Job> ended = Follow(session, job, stderr, 0, listener);
  if (!ended.ok() && !Interrupted() && !session.is_private()) {
    Note("The job was accepted. To follow it again: " + Command(arguments, "watch", job));
  }
  if (ended.ok() || !Interrupted()) return ended;
  if (!session.is_private()) {
    return absl::CancelledError(absl::StrCat(
        "stopped following; the job goes on:\n  ", Command(arguments, "watch", job), "\n  ",
        Command(arguments, "fetch", job), " --out DIR\n  ", Command(arguments, "cancel", job)));
  }
  ClearInterrupt();
  Note("Pausing the job at a checkpoint; interrupt again to stop at once.");
  const absl::StatusOr<v1::Job> paused = session.client().Pause(job.id());
  return absl::IsFailedPrecondition(paused.status()) ? session.client().Wait(job.id()) : paused;
}

absl::StatusOr<v1::Job> ResumeOnNewWorker(Session& session, const v1::Job& job,
                                          std::optional<int> ranks) {
  v1::ResourceSpec resources = ResourcesToResume(job, ranks);
  RETURN_IF_ERROR(session.cluster()->StartWorker(resources));
  RETURN_IF_ERROR(session.cluster()->FitToWorker(session.client(), resources));
  ASSIGN_OR_RETURN(v1::Job resumed, session.client().Resume(job.id(), ranks));
  Note(absl::StrCat("Resumed job ", job.id(), " on a private cluster."));
  return resumed;
}

absl::Status ExplainOutcome(const v1::Job& job, const Arguments& arguments) {
  const absl::Status outcome = client::OutcomeOf(job);
  if (outcome.ok()) return outcome;
  if (arguments.json) PrintResult(views::JsonLine(MessageJson(job)));
  if (job.state() == v1::JOB_STATE_PAUSED) {
    // An evaluation has replaced its file by now, and adds to it.
    const bool overwrites = arguments.overwrite && job.evaluation().rows() == 0;
    Note(absl::StrCat("To continue the job: ", Command(arguments, "resume", job),
                      overwrites ? " --overwrite" : ""));
  } else if (job.attempts_size() > 0 || job.has_sweep()) {
    Note("For the job's log: " + Command(arguments, "logs", job));
  }
  return outcome;
}

}  // namespace traind::trainctl
