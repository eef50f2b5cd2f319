#include "server/jobs/job_state.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "common/rpc/timestamp.h"
#include "job/report/trials.h"

namespace traind::server {
namespace {

constexpr std::pair<v1::JobState, v1::JobState> kLegalChanges[] = {
    {v1::JOB_STATE_UNSPECIFIED, v1::JOB_STATE_QUEUED},
    // For a new reason to wait.
    {v1::JOB_STATE_QUEUED, v1::JOB_STATE_QUEUED},
    {v1::JOB_STATE_QUEUED, v1::JOB_STATE_PREPARING},
    {v1::JOB_STATE_QUEUED, v1::JOB_STATE_RUNNING},
    {v1::JOB_STATE_QUEUED, v1::JOB_STATE_FAILED},
    {v1::JOB_STATE_QUEUED, v1::JOB_STATE_CANCELLED},
    {v1::JOB_STATE_PREPARING, v1::JOB_STATE_QUEUED},
    {v1::JOB_STATE_PREPARING, v1::JOB_STATE_RUNNING},
    {v1::JOB_STATE_PREPARING, v1::JOB_STATE_FAILED},
    {v1::JOB_STATE_PREPARING, v1::JOB_STATE_CANCELLED},
    {v1::JOB_STATE_RUNNING, v1::JOB_STATE_SUCCEEDED},
    {v1::JOB_STATE_RUNNING, v1::JOB_STATE_FAILED},
    {v1::JOB_STATE_RUNNING, v1::JOB_STATE_CANCELLED},
    {v1::JOB_STATE_RUNNING, v1::JOB_STATE_QUEUED},
    {v1::JOB_STATE_QUEUED, v1::JOB_STATE_PAUSED},
    {v1::JOB_STATE_PREPARING, v1::JOB_STATE_PAUSED},
    {v1::JOB_STATE_RUNNING, v1::JOB_STATE_PAUSED},
    {v1::JOB_STATE_PAUSED, v1::JOB_STATE_QUEUED},
    {v1::JOB_STATE_PAUSED, v1::JOB_STATE_FAILED},
    {v1::JOB_STATE_PAUSED, v1::JOB_STATE_CANCELLED},
};

void EndAttempt(const google::protobuf::Timestamp& time, v1::Job& job) {
  if (job.attempts().empty() || job.attempts().rbegin()->has_end_time()) return;
  v1::Attempt& attempt = *job.mutable_attempts()->rbegin();
  *attempt.mutable_end_time() =
      FromTimestamp(time) > FromTimestamp(attempt.start_time()) ? time : attempt.start_time();
}

absl::Status ChangeState(const v1::Event& event, v1::Job& job) {
  const v1::StateChange& change = event.state();
  if (!CanChange(job.state(), change.state())) {
    return absl::FailedPreconditionError(absl::StrCat("job ", job.id(), " cannot go from ",
                                                      StateName(job.state()), " to ",
                                                      StateName(change.state())));
  }
  if (job.state() == v1::JOB_STATE_RUNNING) EndAttempt(event.time(), job);
  job.set_state(change.state());
  job.set_wait_reason(change.wait_reason());
  if (change.has_error()) *job.mutable_error() = change.error();
  if (change.has_ranks()) job.mutable_spec()->mutable_resources()->set_ranks(change.ranks());
  if (change.state() == v1::JOB_STATE_QUEUED || change.state() == v1::JOB_STATE_PAUSED) {
    job.clear_progress();
  }
  if (change.state() == job.requested_state() || HasEnded(change.state())) {
    job.clear_requested_state();
  }
  if (HasEnded(change.state())) *job.mutable_end_time() = event.time();
  return absl::OkStatus();
}

void ApplyStep(const v1::Step& step, v1::Job& job) {
  *job.mutable_last_step() = step;
  job.mutable_last_step()->clear_deltas();
  v1::Progress& progress = *job.mutable_progress();
  progress.set_phase(v1::PHASE_TRAIN);
  progress.set_done(step.step());
  progress.set_total(job.preparation().total_steps());
}

// The attempt goes on from the newest checkpoint, so what was reported since then is void.
void ApplyStart(const v1::Attempt& attempt, v1::Job& job) {
  *job.add_attempts() = attempt;
  job.clear_usage();
  job.clear_ranks();
  job.clear_last_step();
  // What ends a run is reported anew even where it has the checkpoint's step.
  auto& findings = *job.mutable_findings();
  const auto is_void = [&](const v1::Finding& finding) {
    return finding.step() >= attempt.first_step() || attempt.first_step() <= 1 ||
           finding.has_outcome() || finding.has_merge() || finding.has_gguf() ||
           finding.has_wrong_row();
  };
  findings.erase(std::remove_if(findings.begin(), findings.end(), is_void), findings.end());
  if (CheckpointedStep(job) > 0) *job.mutable_last_step() = job.checkpoints().rbegin()->step();
}

void ApplyCheckpoint(const v1::Checkpoint& checkpoint, v1::Job& job) {
  auto& kept = *job.mutable_checkpoints();
  // One of step 0 holds only scores of the reference, and the next holds those too.
  if (CheckpointedStep(job) == 0) kept.Clear();
  *kept.Add() = checkpoint;
  const int surplus = kept.size() - std::max(1, job.spec().train().keep_checkpoints());
  if (surplus > 0) kept.DeleteSubrange(0, surplus);
  job.set_retries(0);
}

// A prediction is an evaluation's checkpoint.
void ApplyPrediction(const v1::Prediction& prediction, v1::Job& job) {
  job.mutable_evaluation()->set_rows(prediction.row() + 1);
  job.set_retries(0);
}

void ApplyInterruption(const v1::Interruption& interruption, v1::Job& job) {
  const v1::JobError& cause = interruption.cause();
  if (interruption.spends_retry()) job.set_retries(job.retries() + 1);
  if (job.state() == v1::JOB_STATE_RUNNING && !job.attempts().empty()) {
    *job.mutable_attempts()->rbegin()->mutable_interruption() = cause;
    // The time that the coordinator was down is not the job's.
    if (cause.reason() == v1::ERROR_REASON_COORDINATOR_RESTARTED) {
      EndAttempt(job.last_step().time(), job);
    }
  }
  if (cause.reason() == v1::ERROR_REASON_CHECKPOINT_DAMAGED && !job.checkpoints().empty()) {
    job.mutable_checkpoints()->RemoveLast();
  }
}

template <typename Entry>
void PutByRank(const Entry& entry, google::protobuf::RepeatedPtrField<Entry>& entries) {
  const auto old = std::ranges::find(entries, entry.rank(), &Entry::rank);
  *(old == entries.end() ? entries.Add() : &*old) = entry;
  std::sort(entries.pointer_begin(), entries.pointer_end(),
            [](const Entry* a, const Entry* b) { return a->rank() < b->rank(); });
}

void PutCheck(const v1::Check& check, v1::Job& job) {
  auto& checks = *job.mutable_checks();
  const auto old = std::ranges::find_if(
      checks, [&](const v1::Check& other) { return other.name() == check.name(); });
  *(old == checks.end() ? checks.Add() : &*old) = check;
}

}  // namespace

std::string StateName(v1::JobState state) {
  return std::string(absl::StripPrefix(v1::JobState_Name(state), "JOB_STATE_"));
}

bool HasEnded(v1::JobState state) {
  return state == v1::JOB_STATE_SUCCEEDED || state == v1::JOB_STATE_FAILED ||
         state == v1::JOB_STATE_CANCELLED;
}

int64_t CheckpointedStep(const v1::Job& job) {
  return job.checkpoints().empty() ? 0 : job.checkpoints().rbegin()->step().step();
}

bool HasReached(const v1::Job& job, int64_t step) {
  return step > 0 && job.last_step().step() >= step;
}

absl::Duration RunTime(const v1::Job& job, absl::Time now) {
  absl::Duration total;
  for (const v1::Attempt& attempt : job.attempts()) {
    const absl::Time end = attempt.has_end_time() ? FromTimestamp(attempt.end_time()) : now;
    total += end - FromTimestamp(attempt.start_time());
  }
  return total;
}

bool CanChange(v1::JobState from, v1::JobState to) {
  return std::ranges::count(kLegalChanges, std::pair(from, to)) > 0;
}

absl::Status ApplyEvent(const v1::Event& event, v1::Job& job) {
  if (HasEnded(job.state())) {
    return absl::FailedPreconditionError(absl::StrCat("job ", job.id(), " has ended"));
  }
  if (event.has_state()) return ChangeState(event, job);
  if (event.has_progress()) *job.mutable_progress() = event.progress();
  if (event.has_prepared()) *job.mutable_preparation() = event.prepared();
  if (event.has_started()) ApplyStart(event.started(), job);
  if (event.has_checkpoint()) ApplyCheckpoint(event.checkpoint(), job);
  if (event.has_interrupted()) ApplyInterruption(event.interrupted(), job);
  if (event.has_requested_state()) job.set_requested_state(event.requested_state());
  if (event.has_step()) ApplyStep(event.step(), job);
  if (event.has_usage()) PutByRank(event.usage(), *job.mutable_usage());
  if (event.has_check()) PutCheck(event.check(), job);
  if (event.warm_start() && !job.attempts().empty())
    job.mutable_attempts()->rbegin()->set_warm(true);
  if (event.has_finding()) *job.add_findings() = event.finding();
  if (event.has_prediction()) ApplyPrediction(event.prediction(), job);
  if (event.has_evaluated()) job.mutable_evaluation()->MergeFrom(event.evaluated());
  if (event.has_sweep()) ApplySweepChange(event.sweep(), *job.mutable_sweep());
  if (event.has_warning()) job.add_warnings(event.warning());
  if (event.has_rank_finished()) PutByRank(event.rank_finished(), *job.mutable_ranks());
  return absl::OkStatus();
}

}  // namespace traind::server
