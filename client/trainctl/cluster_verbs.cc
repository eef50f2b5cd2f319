#include "absl/time/clock.h"
#include "client/job_state.h"
#include "client/trainctl/console.h"
#include "client/trainctl/session.h"
#include "client/trainctl/verbs.h"
#include "client/views/json.h"
#include "client/views/lists.h"
#include "common/status_macros.h"

namespace traind::trainctl {
namespace {

absl::StatusOr<v1::Job> Refresh(const client::PrivateJob& recorded) {
  if (client::HasEnded(recorded.job)) return recorded.job;
  ASSIGN_OR_RETURN(const auto session, Session::ForPrivateJob(recorded));
  return session->client().Get(recorded.job.id());
}

// Leaves what a coordinator's own list would have.
v1::Job Abridge(v1::Job job) {
  if (job.has_preparation()) job.mutable_preparation()->clear_modules();
  job.clear_usage();
  job.clear_ranks();
  job.clear_checks();
  job.clear_warnings();

  job.clear_checkpoints();
  return job;
}

absl::StatusOr<std::vector<v1::Job>> PrivateJobs(int64_t limit) {
  Note("No server is set: these are your private clusters' jobs.");
  ASSIGN_OR_RETURN(const std::vector<client::PrivateJob> records, client::RecordedJobs());
  std::vector<v1::Job> jobs;
  for (const client::PrivateJob& recorded : records) {
    if (std::ssize(jobs) == limit) break;
    const absl::StatusOr<v1::Job> job = Refresh(recorded);
    RETURN_IF_ERROR(CheckConsole());
    if (!job.ok()) {
      Note(absl::StrCat("warning: job ", recorded.job.id(),
                        " is shown as it was last seen: ", job.status().message()));
    }
    jobs.push_back(Abridge(job.value_or(recorded.job)));
  }
  return jobs;
}

absl::StatusOr<std::vector<v1::Job>> Jobs(const Arguments& arguments) {
  if (arguments.server.empty()) return PrivateJobs(arguments.limit);
  ASSIGN_OR_RETURN(const auto session, Session::ForServer(arguments.server));
  return session->client().List(arguments.limit);
}

}  // namespace

absl::Status List(const Arguments& arguments) {
  ASSIGN_OR_RETURN(const std::vector<v1::Job> jobs, Jobs(arguments));
  PrintResult(arguments.json ? views::JsonObject::ArrayLine(views::JsonObjects(jobs))
                             : views::JobTable(jobs, absl::Now(), ResultScreen()));
  if (std::ssize(jobs) == arguments.limit) Note("There may be older jobs; --limit shows more.");
  return absl::OkStatus();
}

absl::Status Workers(const Arguments& arguments) {
  v1::ResourceSpec any;
  ASSIGN_OR_RETURN(const auto session, Session::ForNewWork(arguments, any));
  ASSIGN_OR_RETURN(const std::vector<v1::Worker> workers, session->client().ListWorkers());
  PrintResult(arguments.json ? views::JsonObject::ArrayLine(views::JsonObjects(workers))
                             : views::WorkerTable(workers, ResultScreen()));
  return absl::OkStatus();
}

}  // namespace traind::trainctl
