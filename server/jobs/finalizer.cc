#include "server/jobs/finalizer.h"

#include "absl/time/clock.h"
#include "common/rpc/timestamp.h"
#include "common/status_macros.h"
#include "job/job_error.h"
#include "job/report/trials.h"
#include "server/jobs/job_state.h"
#include "server/outputs/predictions.h"
#include "server/packed_modules.h"
#include "server/sweeps/results.h"

namespace traind::server {
namespace {

// An evaluation that has lost a prediction fails, and gives no scores of the rest.
absl::Status AddScores(const v1::Job& job, JobStore& store, Ending& ending) {
  if (ending.event.state().state() != v1::JOB_STATE_SUCCEEDED) return absl::OkStatus();
  const absl::StatusOr<v1::PredictionScores> scores = ScorePredictions(job, store);
  if (scores.ok()) *ending.scores.emplace().mutable_evaluated()->mutable_scores() = *scores;
  if (!absl::IsDataLoss(scores.status())) return scores.status();
  ending =
      Ending::Failure(MakeJobError(v1::ERROR_REASON_STORAGE_FAILED, scores.status().message()));
  return absl::OkStatus();
}

}  // namespace

void Finalizer::EndJobs() {
  std::vector<std::pair<v1::Job, Ending>> endings;
  const auto copy = [&](const UnendedJob& job) {
    if (const Ending* ending = job.ending()) endings.emplace_back(job.job(), *ending);
  };
  table_.Visit(copy);
  {
    const auto lock = table_.Lock();
    for (const ActiveSweep& sweep : table_.sweeps()) copy(sweep);
  }
  for (const auto& [job, ending] : endings) WarnOnError(job, End(UnpackModules(job), ending));
}

absl::Status Finalizer::End(v1::Job job, Ending ending) {
  if (job.spec().has_evaluation()) RETURN_IF_ERROR(AddScores(job, store_, ending));
  *ending.event.mutable_time() = ToTimestamp(absl::Now());
  ASSIGN_OR_RETURN(const bool may_end, uploader_.Deliver(job, ending));
  if (!may_end) return absl::OkStatus();
  if (ending.scores) RETURN_IF_ERROR(ApplyEvent(*ending.scores, job));
  RETURN_IF_ERROR(ApplyEvent(ending.event, job));
  absl::StatusOr<std::vector<v1::FileRef>> files = WriteResults(job, ending.result, store_, blobs_);
  // On a full disk, a job with a trained adapter or with scores waits for room. Any other job ends
  // without its files, so that it can be deleted.
  if ((!ending.result.outputs().empty() || ending.scores) && !IsLostForGood(files.status())) {
    RETURN_IF_ERROR(files.status());
  }
  WarnOnError(job, files.status());
  if (!files.ok() && job.state() == v1::JOB_STATE_SUCCEEDED) {
    const std::string message = absl::StrCat("cannot keep the results: ", files.status().message());
    ending.event = Ending::Failure(MakeJobError(v1::ERROR_REASON_STORAGE_FAILED, message)).event;
    // The adapter is the costly part, and may well be intact.
    files = std::vector(ending.result.outputs().begin(), ending.result.outputs().end());
  }
  std::vector<v1::FileRef> artifacts = files.value_or(std::vector<v1::FileRef>());

  const auto lock = table_.Lock();
  RETURN_IF_ERROR(table_.Find(job.id())->End(ending, std::move(artifacts)));
  table_.Erase(job.id());
  // A trial's sweep may now go on.
  if (TopJobId(job.id()) != job.id()) cluster_.changed().Raise();
  return absl::OkStatus();
}

void Finalizer::CheckOutputFolders() {
  std::vector<v1::Job> unchecked;
  {
    const auto lock = table_.Lock();
    for (const ActiveSweep& sweep : table_.sweeps()) {
      if (sweep.awaits_output_check()) unchecked.push_back(sweep.job());
    }
  }
  for (const v1::Job& job : unchecked) {
    if (const std::optional<absl::Status> outcome = uploader_.CheckFolder(job)) {
      const auto lock = table_.Lock();
      table_.FindSweep(job.id())->OnOutputCheck(*outcome);
    }
  }
}

}  // namespace traind::server
