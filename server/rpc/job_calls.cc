#include "server/rpc/job_calls.h"

#include <algorithm>
#include <utility>

#include "absl/strings/numbers.h"
#include "absl/time/clock.h"
#include "common/status_macros.h"
#include "job/report/listing.h"
#include "job/spec/job_spec.h"
#include "server/jobs/job_state.h"
#include "server/outputs/checkpoint_adapter.h"

namespace traind::server {
namespace {

constexpr int kDefaultPageSize = 100;
constexpr int kMaxPageSize = 500;
// A page ends early rather than pass what clients accept by default.
constexpr size_t kMaxPageBytes = 3 << 20;
constexpr absl::Duration kWaitForCancel = absl::Seconds(5);

absl::Status BrokenStream() { return absl::UnavailableError("the stream broke off"); }

absl::Status CheckFilters(const v1::ListJobsRequest& request) {
  if (request.labels_size() > LimitOf("labels") ||
      request.states_size() > v1::JobState_ARRAYSIZE * 10) {
    return BadInput("a list may be filtered by at most ", LimitOf("labels"),
                    " labels and a few states");
  }
  for (const auto& [name, value] : request.labels()) {
    RETURN_IF_ERROR(At("labels", CheckLabel(name, value)));
  }
  return absl::OkStatus();
}

absl::StatusOr<std::vector<v1::FileRef>> Results(JobStore& store, const std::string& id) {
  ASSIGN_OR_RETURN(const v1::JobState state, store.GetState(id));
  if (!HasEnded(state)) {
    return absl::FailedPreconditionError(
        absl::StrCat("job ", id, " has no results yet: it is ", StateName(state)));
  }
  return store.GetArtifacts(id);
}

absl::StatusOr<bool> SendEvents(JobStore& store, v1::WatchJobRequest& cursor,
                                grpc::ServerWriter<v1::WatchJobResponse>& writer) {
  ASSIGN_OR_RETURN(std::vector<v1::Event> events,
                   store.ReadEvents(cursor.job_id(), cursor.after_sequence()));
  if (events.empty()) return false;
  cursor.set_after_sequence(events.back().sequence());
  v1::WatchJobResponse response;
  for (size_t bytes = 0; v1::Event& event : events) {
    if (cursor.omit_deltas() && event.has_step()) event.mutable_step()->clear_deltas();
    // Predictions may be long.
    if ((bytes += event.ByteSizeLong()) > kMaxPageBytes && !response.events().empty()) {
      if (!writer.Write(std::exchange(response, {}))) return BrokenStream();
      bytes = event.ByteSizeLong();
    }
    *response.add_events() = std::move(event);
  }
  if (!writer.Write(response)) return BrokenStream();
  return true;
}

absl::StatusOr<bool> SendLogs(JobStore& store, v1::ReadLogsRequest& cursor,
                              grpc::ServerWriter<v1::ReadLogsResponse>& writer) {
  ASSIGN_OR_RETURN(const std::vector<v1::LogLine> lines,
                   store.ReadLogs(cursor.job_id(), cursor.after_sequence()));
  if (lines.empty()) return false;
  cursor.set_after_sequence(lines.back().sequence());
  v1::ReadLogsResponse response;
  response.mutable_lines()->Assign(lines.begin(), lines.end());
  if (!writer.Write(response)) return BrokenStream();
  return true;
}

}  // namespace

absl::StatusOr<v1::ListJobsResponse> ListPage(Coordinator& coordinator,
                                              const v1::ListJobsRequest& request) {
  int64_t start = 0;
  if (!request.page_token().empty() &&
      (!absl::SimpleAtoi(request.page_token(), &start) || start <= 0)) {
    return BadInput("page_token is not one that ListJobs gave");
  }
  if (request.page_size() < 0) return BadInput("page_size must not be negative");
  RETURN_IF_ERROR(CheckFilters(request));
  int count =
      request.page_size() > 0 ? std::min(request.page_size(), kMaxPageSize) : kDefaultPageSize;
  for (;; count /= 2) {
    ASSIGN_OR_RETURN(JobPage page, coordinator.List(start, count, request));
    v1::ListJobsResponse response;
    for (v1::Job& job : page.jobs) report::DropDetails(*response.add_jobs() = std::move(job));
    if (page.next > 0) response.set_next_page_token(absl::StrCat(page.next));
    if (count == 1 || response.ByteSizeLong() <= kMaxPageBytes) return response;
  }
}

absl::StatusOr<v1::Job> CancelAndWait(Service& service, const std::string& id) {
  RETURN_IF_ERROR(service.coordinator->Cancel(id));
  const absl::Time deadline = absl::Now() + kWaitForCancel;
  RETURN_IF_ERROR(
      service.journal->Follow(id, [] { return false; }, [&] { return absl::Now() < deadline; }));
  ASSIGN_OR_RETURN(v1::Job job, service.coordinator->Get(id));
  if (!HasEnded(job.state()) || job.state() == v1::JOB_STATE_CANCELLED) return job;
  return absl::FailedPreconditionError(
      absl::StrCat("job ", id, " has already ended: it is ", StateName(job.state())));
}

absl::StatusOr<v1::ListArtifactsResponse> Artifacts(Service& service,
                                                    const v1::ListArtifactsRequest& request) {
  ASSIGN_OR_RETURN(const std::vector<v1::FileRef> files,
                   request.has_checkpoint_step()
                       ? WriteCheckpointAdapter(request.job_id(), request.checkpoint_step(),
                                                *service.store, *service.blobs)
                       : Results(*service.store, request.job_id()));
  v1::ListArtifactsResponse response;
  response.mutable_files()->Assign(files.begin(), files.end());
  return response;
}

absl::Status StreamEvents(Journal& journal, v1::WatchJobRequest cursor,
                          grpc::ServerWriter<v1::WatchJobResponse>& writer,
                          const Recheck& recheck) {
  bool paused = false;
  const auto send = [&]() -> absl::StatusOr<bool> {
    RETURN_IF_ERROR(recheck());
    // Read first, so that the event of the pause is among those that are sent.
    ASSIGN_OR_RETURN(const v1::JobState state, journal.store().GetState(cursor.job_id()));
    paused = cursor.stop_when_paused() && state == v1::JOB_STATE_PAUSED;
    return SendEvents(journal.store(), cursor, writer);
  };
  return journal.Follow(cursor.job_id(), send,
                        [&] { return !paused && !cursor.stop_at_present(); });
}

absl::Status StreamLogs(Journal& journal, v1::ReadLogsRequest cursor,
                        grpc::ServerWriter<v1::ReadLogsResponse>& writer, const Recheck& recheck) {
  const auto send = [&]() -> absl::StatusOr<bool> {
    RETURN_IF_ERROR(recheck());
    return SendLogs(journal.store(), cursor, writer);
  };
  return journal.Follow(cursor.job_id(), send, [&] { return cursor.follow(); });
}

}  // namespace traind::server
