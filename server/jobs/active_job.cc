#include "server/jobs/active_job.h"

#include "absl/time/clock.h"
#include "common/rpc/timestamp.h"
#include "common/spec/job_spec.h"
#include "common/status_macros.h"
#include "server/jobs/events.h"
#include "server/jobs/tasks.h"
#include "worker/task/job_error.h"
#include "worker/task/requests.h"

namespace traind::server {

Ending Ending::Failure(const v1::JobError& error) {
  Ending ending{.event = StateEvent(v1::JOB_STATE_FAILED)};
  *ending.event.mutable_state()->mutable_error() = error;
  return ending;
}

ActiveJob::ActiveJob(JobRecord record, Journal& journal, Cluster& cluster)
    : record_(std::move(record)), journal_(journal), cluster_(cluster) {
  if (HasLocalModel(job().spec()))
    model_question_ = cluster.AskAbout(job().spec().model().source());
}

std::optional<WaitingJob> ActiveJob::waiting() const {
  if (gang_ != nullptr || ending_) return std::nullopt;
  return WaitingJob{&job().spec(), plan_request_ ? &*plan_request_ : nullptr, model_holder_};
}

absl::Status ActiveJob::Record(std::vector<v1::Event> events) {
  return journal_.Record(record_, {.events = std::move(events)});
}

absl::Status ActiveJob::Recover(JobStore& store) {
  if (job().state() == v1::JOB_STATE_RUNNING) {
    ending_ = Ending::Failure(
        MakeJobError(v1::ERROR_REASON_COORDINATOR_RESTARTED,
                     "the coordinator stopped while the job was running; submit it again"));
    return absl::OkStatus();
  }
  if (job().has_preparation()) {
    ASSIGN_OR_RETURN(v1::PreparedJob prepared, store.GetPrepared(job().id()));
    UsePrepared(std::move(prepared));
  }
  return Record({StateEvent(v1::JOB_STATE_QUEUED, "the coordinator has restarted")});
}

absl::Status ActiveJob::Apply(const Decision& decision, Gang::Sink sink) {
  if (const auto* placement = std::get_if<Placement>(&decision)) {
    return Run(*placement, std::move(sink));
  }
  if (const auto* refuse = std::get_if<Refuse>(&decision)) {
    ending_ = Ending::Failure(ToJobError(refuse->cause));
  } else if (const auto* prepare = std::get_if<Prepare>(&decision)) {
    RETURN_IF_ERROR(Record({StateEvent(v1::JOB_STATE_PREPARING)}));
    model_holder_ = prepare->incarnation;
    gang_ = cluster_.Launch({MakePrepareTask(job(), prepare->incarnation)}, std::move(sink));
  } else if (const std::string& reason = std::get<Wait>(decision).reason;
             reason != job().wait_reason()) {
    return Record({StateEvent(v1::JOB_STATE_QUEUED, reason)});
  }
  return absl::OkStatus();
}

absl::Status ActiveJob::Run(const Placement& placement, Gang::Sink sink) {
  v1::Event started;
  v1::Attempt& attempt = *started.mutable_started();
  attempt.set_number(job().attempts_size() + 1);
  attempt.set_first_step(1);
  *attempt.mutable_start_time() = ToTimestamp(absl::Now());
  *attempt.mutable_plan() = placement.plan;
  std::vector<v1::Event> events = {StateEvent(v1::JOB_STATE_RUNNING), started};
  for (const std::string& warning : placement.warnings) events.push_back(WarningEvent(warning));
  events.push_back(PhaseEvent(v1::PHASE_START));
  RETURN_IF_ERROR(Record(std::move(events)));
  model_question_ = nullptr;
  gang_ = cluster_.Launch(MakeRunTasks(job(), prepared_, placement), std::move(sink));
  return absl::OkStatus();
}

absl::Status ActiveJob::Hear(const Gang::Updates& updates) {
  if (gang_ == nullptr) return absl::FailedPreconditionError("the task is over");
  Journal::Entry entry;
  for (const v1::TaskUpdate& update : updates) {
    if (update.has_log()) entry.logs.push_back(update.log());
    if (std::optional<v1::Event> event = EventOf(update)) entry.events.push_back(*std::move(event));
  }
  return journal_.Record(record_, std::move(entry));
}

void ActiveJob::UsePrepared(v1::PreparedJob prepared) {
  absl::StatusOr<PlanRequest> request = PlanRequestOf(prepared);
  if (request.ok()) {
    plan_request_ = *std::move(request);
    prepared_ = std::move(prepared);
  } else {
    ending_ = Ending::Failure(ToJobError(request.status()));
  }
}

absl::Status ActiveJob::KeepPrepared(const v1::PreparedJob& prepared) {
  Journal::Entry entry{.prepared = &prepared};
  *entry.events.emplace_back().mutable_prepared() = prepared.preparation();
  for (const std::string& warning : prepared.warnings()) {
    entry.events.push_back(WarningEvent(warning));
  }
  RETURN_IF_ERROR(journal_.Record(record_, std::move(entry)));
  UsePrepared(prepared);
  return absl::OkStatus();
}

absl::Status ActiveJob::Collect() {
  const std::optional<v1::TaskEnd> result = gang_ ? gang_->result() : std::nullopt;
  if (!result) return absl::OkStatus();
  if (ending_) {
    // It was cancelled, and what its gang then says changes nothing.
  } else if (result->has_error()) {
    ending_ = Ending::Failure(result->error());
  } else if (result->stopped()) {
    ending_ = Ending::Failure(
        MakeJobError(v1::ERROR_REASON_TASK_FAILED, "a worker stopped its task unasked"));
  } else if (job().state() == v1::JOB_STATE_PREPARING) {
    RETURN_IF_ERROR(KeepPrepared(result->prepared()));
  } else {
    ending_ = Ending{StateEvent(v1::JOB_STATE_SUCCEEDED), *result};
  }
  gang_ = nullptr;
  return absl::OkStatus();
}

void ActiveJob::Cancel() {
  if (ending_) return;
  ending_ = Ending{StateEvent(v1::JOB_STATE_CANCELLED)};
  if (gang_ != nullptr) gang_->Stop(absl::Now());
}

absl::Status ActiveJob::End(const Ending& ending, std::vector<v1::FileRef> artifacts) {
  return journal_.Record(record_, {.events = {ending.event}, .artifacts = std::move(artifacts)});
}

}  // namespace traind::server
