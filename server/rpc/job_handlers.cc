#include <algorithm>

#include "absl/strings/numbers.h"
#include "absl/time/clock.h"
#include "common/status_macros.h"
#include "server/jobs/job_state.h"
#include "server/outputs/checkpoint_adapter.h"
#include "server/rpc/handlers.h"

#include "traind/v1/job_service.grpc.pb.h"

namespace traind::server {
namespace {

using Context = grpc::ServerContext;

constexpr int kDefaultPageSize = 100;
constexpr int kMaxPageSize = 500;
// A page ends early rather than pass what clients accept by default.
constexpr size_t kMaxPageBytes = 3 << 20;
constexpr absl::Duration kWaitForCancel = absl::Seconds(5);

absl::Status BrokenStream() { return absl::UnavailableError("the stream broke off"); }

void DropDetails(v1::Job& job) {
  if (job.has_preparation()) job.mutable_preparation()->clear_modules();
  job.clear_usage();
  job.clear_ranks();
  job.clear_checks();
  job.clear_warnings();

  job.clear_checkpoints();
}

absl::StatusOr<v1::ListJobsResponse> List(Coordinator& coordinator, int64_t start, int count) {
  ASSIGN_OR_RETURN(JobPage page, coordinator.List(start, count));
  v1::ListJobsResponse response;
  for (v1::Job& job : page.jobs) DropDetails(*response.add_jobs() = std::move(job));
  if (page.next > 0) response.set_next_page_token(absl::StrCat(page.next));
  if (count > 1 && response.ByteSizeLong() > kMaxPageBytes)
    return List(coordinator, start, count / 2);
  return response;
}

absl::StatusOr<v1::ListJobsResponse> List(Coordinator& coordinator,
                                          const v1::ListJobsRequest& request) {
  int64_t start = 0;
  if (!request.page_token().empty() &&
      (!absl::SimpleAtoi(request.page_token(), &start) || start <= 0)) {
    return BadInput("page_token is not one that ListJobs gave");
  }
  if (request.page_size() < 0) return BadInput("page_size must not be negative");
  return List(
      coordinator, start,
      request.page_size() > 0 ? std::min(request.page_size(), kMaxPageSize) : kDefaultPageSize);
}

absl::StatusOr<v1::Job> Cancel(Service& service, const std::string& id) {
  service.coordinator->Cancel(id);
  const absl::Time deadline = absl::Now() + kWaitForCancel;
  RETURN_IF_ERROR(
      service.journal->Follow(id, [] { return false; }, [&] { return absl::Now() < deadline; }));
  ASSIGN_OR_RETURN(v1::Job job, service.coordinator->Get(id));
  if (!HasEnded(job.state()) || job.state() == v1::JOB_STATE_CANCELLED) return job;
  return absl::FailedPreconditionError(
      absl::StrCat("job ", id, " has already ended: it is ", StateName(job.state())));
}

absl::StatusOr<std::vector<v1::FileRef>> Results(JobStore& store, const std::string& id) {
  ASSIGN_OR_RETURN(const v1::JobState state, store.GetState(id));
  if (!HasEnded(state)) {
    return absl::FailedPreconditionError(
        absl::StrCat("job ", id, " has no results yet: it is ", StateName(state)));
  }
  return store.GetArtifacts(id);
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

absl::StatusOr<bool> SendEvents(JobStore& store, v1::WatchJobRequest& cursor,
                                grpc::ServerWriter<v1::WatchJobResponse>& writer) {
  ASSIGN_OR_RETURN(std::vector<v1::Event> events,
                   store.ReadEvents(cursor.job_id(), cursor.after_sequence()));
  if (events.empty()) return false;
  cursor.set_after_sequence(events.back().sequence());
  v1::WatchJobResponse response;
  for (v1::Event& event : events) {
    if (cursor.omit_deltas() && event.has_step()) event.mutable_step()->clear_deltas();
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

class JobHandlers : public v1::JobService::Service {
 public:
  explicit JobHandlers(server::Service& service) : service_(service) {}

  grpc::Status SubmitJob(Context*, const v1::SubmitJobRequest* request,
                         v1::SubmitJobResponse* response) override {
    return Reply(service_.coordinator->Submit(*request), response->mutable_job());
  }

  grpc::Status ValidateJob(Context* context, const v1::ValidateJobRequest* request,
                           v1::ValidateJobResponse* response) override {
    return Reply(service_.inspector->Validate(*request, CancelledFlag(context)), response);
  }

  grpc::Status PreviewJob(Context* context, const v1::PreviewJobRequest* request,
                          grpc::ServerWriter<v1::PreviewJobResponse>* writer) override {
    const auto send = [&](const v1::PreviewJobResponse& response) { writer->Write(response); };
    return ToGrpc(service_.inspector->Preview(*request, send, CancelledFlag(context)));
  }

  grpc::Status GetJob(Context*, const v1::GetJobRequest* request,
                      v1::GetJobResponse* response) override {
    return Reply(service_.coordinator->Get(request->job_id()), response->mutable_job());
  }

  grpc::Status ListJobs(Context*, const v1::ListJobsRequest* request,
                        v1::ListJobsResponse* response) override {
    return Reply(List(*service_.coordinator, *request), response);
  }

  grpc::Status CancelJob(Context*, const v1::CancelJobRequest* request,
                         v1::CancelJobResponse* response) override {
    return Reply(Cancel(service_, request->job_id()), response->mutable_job());
  }

  grpc::Status PauseJob(Context*, const v1::PauseJobRequest* request,
                        v1::PauseJobResponse* response) override {
    return Reply(service_.coordinator->Pause(request->job_id()), response->mutable_job());
  }

  grpc::Status ResumeJob(Context*, const v1::ResumeJobRequest* request,
                         v1::ResumeJobResponse* response) override {
    return Reply(service_.coordinator->Resume(*request), response->mutable_job());
  }

  grpc::Status WatchJob(Context* context, const v1::WatchJobRequest* request,

                        grpc::ServerWriter<v1::WatchJobResponse>* writer) override {
    v1::WatchJobRequest cursor = *request;
    bool paused = false;
    const auto send = [&]() -> absl::StatusOr<bool> {
      // Read first, so that the event of the pause is among those that are sent.
      ASSIGN_OR_RETURN(const v1::JobState state, service_.store->GetState(cursor.job_id()));
      paused = cursor.stop_when_paused() && state == v1::JOB_STATE_PAUSED;
      return SendEvents(*service_.store, cursor, *writer);
    };
    return ToGrpc(service_.journal->Follow(cursor.job_id(), send, [&] {
      return !paused && !cursor.stop_at_present() && !context->IsCancelled();
    }));
  }

  grpc::Status ReadLogs(Context* context, const v1::ReadLogsRequest* request,
                        grpc::ServerWriter<v1::ReadLogsResponse>* writer) override {
    v1::ReadLogsRequest cursor = *request;
    return ToGrpc(service_.journal->Follow(
        cursor.job_id(), [&] { return SendLogs(*service_.store, cursor, *writer); },
        [&] { return cursor.follow() && !context->IsCancelled(); }));
  }

  grpc::Status ListArtifacts(Context*, const v1::ListArtifactsRequest* request,
                             v1::ListArtifactsResponse* response) override {
    return Reply(Artifacts(service_, *request), response);
  }

  grpc::Status ListWorkers(Context*, const v1::ListWorkersRequest*,
                           v1::ListWorkersResponse* response) override {
    for (v1::Worker& worker : service_.cluster->List())
      *response->add_workers() = std::move(worker);
    return grpc::Status::OK;
  }

 private:
  server::Service& service_;
};

}  // namespace

std::unique_ptr<grpc::Service> MakeJobHandlers(Service& service) {
  return std::make_unique<JobHandlers>(service);
}

}  // namespace traind::server
