#include "server/jobs/coordinator.h"

#include <algorithm>

#include "absl/time/clock.h"
#include "common/random_hex.h"
#include "common/rpc/errors.h"
#include "common/rpc/timestamp.h"
#include "common/status_macros.h"
#include "job/report/trials.h"
#include "job/spec/job_spec.h"
#include "server/jobs/admission.h"
#include "server/jobs/events.h"
#include "server/jobs/job_state.h"
#include "server/jobs/repeat.h"
#include "server/jobs/sweep_events.h"
#include "server/packed_modules.h"

namespace traind::server {

absl::StatusOr<std::unique_ptr<Coordinator>> Coordinator::Start(BlobStore& blobs, Journal& journal,
                                                                Cluster& cluster,
                                                                int64_t max_jobs) {
  std::unique_ptr<Coordinator> owner(new Coordinator(blobs, journal, cluster, max_jobs));
  Coordinator* self = owner.get();
  RETURN_IF_ERROR(self->table_.Recover());
  self->dispatcher_.DelayScheduling();
  self->Settle();
  self->dispatcher_thread_ =
      Repeat(cluster.changed(), Dispatcher::kTick, [self] { self->dispatcher_.Tick(); });
  self->finalizer_thread_ = Repeat(self->job_ending_, Dispatcher::kTick, [self] {
    self->finalizer_.CheckOutputFolders();
    self->finalizer_.EndJobs();
  });
  return owner;
}

Coordinator::~Coordinator() {
  dispatcher_thread_ = {};
  finalizer_thread_ = {};
  table_.Visit([](ActiveJob& job) { WarnOnError(job.job(), job.Collect()); });
  Settle();
}

// A sweep needs three rounds: to cancel its trials, to see them end, and to end itself.
void Coordinator::Settle() {
  for (int round = 0; round < 3; ++round) {
    finalizer_.EndJobs();
    const auto lock = table_.Lock();
    if (table_.sweeps().empty()) return;
    table_.AdvanceSweeps();
  }
}

absl::StatusOr<v1::Job> Coordinator::Submit(const v1::SubmitJobRequest& request,
                                            const std::string& owner) {
  if (request.request_id().empty()) return Create(request, owner, nullptr);
  ASSIGN_OR_RETURN(const Request asked, IdentifyRequest(request));
  absl::MutexLock lock(submit_mutex_);
  ASSIGN_OR_RETURN(const std::optional<Request> earlier, store_.FindRequest(owner, asked.id));
  if (!earlier) return Create(request, owner, &asked);
  if (earlier->hash == asked.hash) return Get(earlier->job_id);
  return WithReason(v1::CALL_ERROR_REQUEST_ID_REUSED,
                    absl::AlreadyExistsError(absl::StrCat(
                        "the request id ", asked.id, " belongs to job ", earlier->job_id,
                        ", whose settings or files differ; give this job a new one")));
}

absl::Status Coordinator::CheckRoom(const v1::JobSpec& spec, const std::string& owner,
                                    int64_t jobs) {
  if (spec.output().has_uri()) {
    for (const ActiveJob& other : table_.jobs())
      RETURN_IF_ERROR(CheckOutputsApart(spec, other.job()));
    for (const ActiveSweep& other : table_.sweeps())
      RETURN_IF_ERROR(CheckOutputsApart(spec, other.job()));
  }
  int64_t queued = std::ssize(table_.jobs());
  // Counting one owner's jobs walks the queue, so it is done only near the limit. Without tokens,
  // jobs have no owner.
  if (!owner.empty() && queued + jobs > max_jobs_) {
    queued = std::ranges::count_if(
        table_.jobs(), [&](const ActiveJob& job) { return job.job().owner() == owner; });
  }
  return CheckQueueLimit(owner, queued, jobs, max_jobs_);
}

absl::StatusOr<v1::Job> Coordinator::Create(const v1::SubmitJobRequest& request,
                                            const std::string& owner, const Request* repeatable) {
  JobRecord record;
  do {
    record.job.set_id(RandomHex(10));
  } while (store_.GetState(record.job.id()).ok());

  const auto lock = table_.Lock();
  RETURN_IF_ERROR(Admit(request.spec(), request.inputs(), blobs_));
  v1::JobSpec& spec = *record.job.mutable_spec() = WithDefaults(request.spec());
  Journal::Entry entry{.events = {StateEvent(v1::JOB_STATE_QUEUED)}, .request = repeatable};
  std::vector<PlannedTrial> plans;
  if (spec.has_sweep()) {
    // Each trial has defaults of its own.
    const std::string name = spec.name(), metric = spec.sweep().metric();
    (spec = request.spec()).set_name(name);
    // A stored sweep that names no metric goes by the loss.
    if (LearnsPreferences(spec)) spec.mutable_sweep()->set_metric(metric);
    plans = PlanTrials(spec);
    entry.events.push_back(FirstStanding(record.job.id(), plans));
  }
  RETURN_IF_ERROR(CheckRoom(spec, owner, std::max<int64_t>(1, std::ssize(plans))));
  *record.job.mutable_inputs() = request.inputs();
  record.job.set_profile(request.profile());
  record.job.set_owner(owner);
  *record.job.mutable_create_time() = ToTimestamp(absl::Now());
  RETURN_IF_ERROR(journal_.Record(record, std::move(entry)));
  cluster_.changed().Raise();
  const v1::Job& job = table_.Add(std::move(record), std::move(plans)).job();
  if (ActiveSweep* sweep = table_.FindSweep(job.id())) WarnOnError(job, sweep->Advance());
  return job;
}

absl::StatusOr<v1::Job> Coordinator::Get(const std::string& id) {
  {
    const auto lock = table_.Lock();
    if (const UnendedJob* unended = table_.Find(id)) {
      v1::Job job = UnpackModules(unended->job());
      // This warning cannot be an event, since events cannot be stored just now.
      if (const std::string fault = journal_.WriteFault(); !fault.empty()) job.add_warnings(fault);
      return job;
    }
  }
  ASSIGN_OR_RETURN(JobRecord record, store_.Get(id));
  return std::move(record.job);
}

absl::StatusOr<JobPage> Coordinator::List(int64_t start, int64_t count,
                                          const v1::ListJobsRequest& filter) {
  ASSIGN_OR_RETURN(JobPage page, store_.List(start, count, filter));
  const auto lock = table_.Lock();
  for (v1::Job& job : page.jobs) {
    // A job that has only now left the state that was asked for is shown as it was.
    const UnendedJob* unended = table_.Find(job.id());
    if (unended == nullptr || unended->job().state() != job.state()) continue;
    job = unended->job();
    // A list leaves out the modules, which are packed there.
    job.mutable_unknown_fields()->DeleteByNumber(v1::Job::kPreparationFieldNumber);
  }
  return page;
}

void Coordinator::ForEachJob(const std::function<void(const v1::Job&)>& visit) {
  table_.Visit([&](const ActiveJob& active) {
    if (!active.is_held_back()) visit(active.job());
  });
}

absl::Status Coordinator::Cancel(const std::string& id) {
  const auto lock = table_.Lock();
  UnendedJob* job = table_.Find(id);
  const absl::Status status = job == nullptr ? absl::OkStatus() : job->Cancel();
  cluster_.changed().Raise();
  return status;
}

absl::StatusOr<v1::Job> Coordinator::Change(const std::string& id,
                                            absl::FunctionRef<absl::Status(UnendedJob&)> change) {
  const auto lock = table_.Lock();
  UnendedJob* job = table_.Find(id);
  if (job == nullptr) {
    ASSIGN_OR_RETURN(const v1::JobState state, store_.GetState(id));
    return absl::FailedPreconditionError(
        absl::StrCat("job ", id, " has already ended: it is ", StateName(state)));
  }
  const absl::Status status = change(*job);
  // So that no trial is scheduled under orders that this has outdated.
  if (ActiveSweep* sweep = table_.FindSweep(TopJobId(id)))
    WarnOnError(sweep->job(), sweep->Advance());
  RETURN_IF_ERROR(status);
  cluster_.changed().Raise();
  return job->job();
}

absl::StatusOr<v1::Job> Coordinator::Pause(const std::string& id) {
  return Change(id, [](UnendedJob& job) { return job.Pause(); });
}

absl::StatusOr<v1::Job> Coordinator::Resume(const v1::ResumeJobRequest& request) {
  return Change(request.job_id(), [&](UnendedJob& job) {
    const ActiveSweep* sweep = table_.FindSweep(job.job().parent_id());
    if (sweep != nullptr && sweep->is_paused()) {
      return absl::FailedPreconditionError(absl::StrCat(
          "job ", job.job().id(), " is a trial of a paused sweep; resume ", sweep->job().id()));
    }
    return job.Resume(request.has_ranks() ? std::optional(request.ranks()) : std::nullopt);
  });
}

absl::Status Coordinator::RemoveIfUnneeded(const std::string& sha256) {
  ASSIGN_OR_RETURN(const bool indexed, store_.Needs(sha256));
  if (indexed) return absl::OkStatus();
  // The index could be damaged, so a scan confirms it. The scan is too slow to hold the lock for.
  ASSIGN_OR_RETURN(const bool listed, store_.NeedsByScan(sha256));
  if (listed) return absl::OkStatus();
  const auto lock = table_.Lock();
  ASSIGN_OR_RETURN(const bool needed, store_.Needs(sha256));
  if (!needed) blobs_.Remove(sha256);
  return absl::OkStatus();
}

}  // namespace traind::server
