#include "client/client.h"

#include <grpcpp/channel.h>

#include "absl/time/clock.h"
#include "client/call.h"
#include "common/rpc/channel.h"
#include "common/status_macros.h"
#include "traind/v1/job_service.grpc.pb.h"

namespace traind::client {
namespace {

using Stub = v1::JobService::Stub;

// A refusal is given a moment, for a coordinator that was started just now.
constexpr absl::Duration kRefusalPatience = absl::Seconds(2);
constexpr absl::Duration kSilencePatience = absl::Seconds(10);
constexpr absl::Duration kReconnectPatience = absl::Seconds(30);
constexpr int64_t kLargestPage = 500;

}  // namespace

Client::Client(const std::string& address, Pulse pulse)
    : address_(address),
      pulse_(pulse ? std::move(pulse) : Pulse(absl::OkStatus)),
      channel_(Dial(address)),
      blobs_(Dial(address)) {}

absl::StatusOr<Client> Client::Connect(const std::string& address, Pulse pulse) {
  Client client(address, std::move(pulse));
  const absl::Time start = absl::Now();
  while (true) {
    const grpc_connectivity_state state = client.channel_->GetState(/*try_to_connect=*/true);
    if (state == GRPC_CHANNEL_READY) return client;
    const bool refused = state == GRPC_CHANNEL_TRANSIENT_FAILURE;
    if (absl::Now() - start > (refused ? kRefusalPatience : kSilencePatience)) break;
    RETURN_IF_ERROR(client.pulse_());
    client.channel_->WaitForStateChange(state, NextPulse());
  }
  return absl::UnavailableError(absl::StrCat("cannot reach a coordinator at ", address,
                                             "; check the address, and that traind is running"));
}

absl::Status Client::Persist(const std::function<absl::Status()>& attempt) const {
  absl::Time deadline = absl::Now() + kReconnectPatience;
  while (true) {
    const bool connected = channel_->GetState(/*try_to_connect=*/true) == GRPC_CHANNEL_READY;
    const absl::Time start = absl::Now();
    const absl::Status status = attempt();
    if (!absl::IsUnavailable(status)) return status;
    // Time spent on a working stream is no part of the break.
    if (connected && absl::Now() - start > absl::Seconds(1)) {
      deadline = absl::Now() + kReconnectPatience;
    }
    if (absl::Now() > deadline) return At("lost the coordinator at " + address_, status);
    absl::SleepFor(absl::Milliseconds(100));
  }
}

template <typename Response, typename Method, typename Request>
absl::StatusOr<Response> Client::Ask(Method method, const Request& request) const {
  Response response;
  RETURN_IF_ERROR(
      Persist([&] { return Call(pulse_).Unary(Stub(channel_), method, request, response); }));
  return response;
}

absl::StatusOr<v1::Job> Client::Submit(const v1::SubmitJobRequest& request) const {
  v1::SubmitJobResponse response;
  RETURN_IF_ERROR(
      Call(pulse_).Unary(Stub(channel_), &Stub::PrepareAsyncSubmitJob, request, response));
  return response.job();
}

absl::StatusOr<v1::ValidateJobResponse> Client::Validate(
    const v1::ValidateJobRequest& request) const {
  v1::ValidateJobResponse response;
  RETURN_IF_ERROR(
      Call(pulse_).Unary(Stub(channel_), &Stub::PrepareAsyncValidateJob, request, response));
  return response;
}

absl::Status Client::Preview(const v1::PreviewJobRequest& request,
                             const Sink<v1::PreviewJobResponse>& sink) const {
  return Call(pulse_).Stream(Stub(channel_), &Stub::PrepareAsyncPreviewJob, request, sink);
}

absl::StatusOr<v1::Job> Client::Get(const std::string& job_id) const {
  v1::GetJobRequest request;
  request.set_job_id(job_id);
  ASSIGN_OR_RETURN(const auto response,
                   Ask<v1::GetJobResponse>(&Stub::PrepareAsyncGetJob, request));
  return response.job();
}

absl::StatusOr<std::vector<v1::Job>> Client::List(int64_t limit) const {
  std::vector<v1::Job> jobs;
  v1::ListJobsRequest request;
  do {
    request.set_page_size(std::min(limit - std::ssize(jobs), kLargestPage));
    ASSIGN_OR_RETURN(const auto page,
                     Ask<v1::ListJobsResponse>(&Stub::PrepareAsyncListJobs, request));
    jobs.insert(jobs.end(), page.jobs().begin(), page.jobs().end());
    request.set_page_token(page.next_page_token());
  } while (!request.page_token().empty() && std::ssize(jobs) < limit);
  return jobs;
}

absl::StatusOr<v1::Job> Client::Cancel(const std::string& job_id) const {
  v1::CancelJobRequest request;
  request.set_job_id(job_id);
  ASSIGN_OR_RETURN(const auto response,
                   Ask<v1::CancelJobResponse>(&Stub::PrepareAsyncCancelJob, request));
  return response.job();
}

absl::StatusOr<v1::Job> Client::Pause(const std::string& job_id) const {
  v1::PauseJobRequest request;
  request.set_job_id(job_id);
  ASSIGN_OR_RETURN(const auto response,
                   Ask<v1::PauseJobResponse>(&Stub::PrepareAsyncPauseJob, request));
  if (response.job().state() == v1::JOB_STATE_PAUSED) return response.job();
  return Wait(job_id, {}, /*stop_when_paused=*/true);
}

absl::StatusOr<v1::Job> Client::Resume(const std::string& job_id, std::optional<int> ranks) const {
  v1::ResumeJobRequest request;
  request.set_job_id(job_id);
  if (ranks) request.set_ranks(*ranks);
  v1::ResumeJobResponse response;
  RETURN_IF_ERROR(
      Call(pulse_).Unary(Stub(channel_), &Stub::PrepareAsyncResumeJob, request, response));
  return response.job();
}

absl::Status Client::Watch(v1::WatchJobRequest request, const Sink<v1::Event>& sink) const {
  return Persist([&] {
    return Call(pulse_).Stream<v1::WatchJobResponse>(
        Stub(channel_), &Stub::PrepareAsyncWatchJob, request, [&](const auto& response) {
          for (const v1::Event& event : response.events()) {
            request.set_after_sequence(event.sequence());
            if (sink) sink(event);
          }
        });
  });
}

absl::StatusOr<v1::Job> Client::Wait(const std::string& job_id, const Sink<v1::Event>& sink,
                                     bool stop_when_paused) const {
  v1::WatchJobRequest request;
  request.set_stop_when_paused(stop_when_paused);
  request.set_job_id(job_id);
  request.set_omit_deltas(true);
  RETURN_IF_ERROR(Watch(request, sink));
  return Get(job_id);
}

absl::Status Client::ReadLogs(v1::ReadLogsRequest request, const Sink<v1::LogLine>& sink) const {
  return Persist([&] {
    return Call(pulse_).Stream<v1::ReadLogsResponse>(
        Stub(channel_), &Stub::PrepareAsyncReadLogs, request, [&](const auto& response) {
          for (const v1::LogLine& line : response.lines()) {
            request.set_after_sequence(line.sequence());
            sink(line);
          }
        });
  });
}

absl::StatusOr<std::vector<v1::FileRef>> Client::ListArtifacts(
    const std::string& job_id, std::optional<int64_t> checkpoint_step) const {
  v1::ListArtifactsRequest request;
  if (checkpoint_step) request.set_checkpoint_step(*checkpoint_step);
  request.set_job_id(job_id);
  ASSIGN_OR_RETURN(const auto response,
                   Ask<v1::ListArtifactsResponse>(&Stub::PrepareAsyncListArtifacts, request));
  return std::vector<v1::FileRef>(response.files().begin(), response.files().end());
}

absl::StatusOr<std::vector<v1::Worker>> Client::ListWorkers() const {
  ASSIGN_OR_RETURN(const auto response, Ask<v1::ListWorkersResponse>(&Stub::PrepareAsyncListWorkers,
                                                                     v1::ListWorkersRequest()));
  return std::vector<v1::Worker>(response.workers().begin(), response.workers().end());
}

TransferProgress Client::WithPulse(const TransferProgress& progress) const {
  return [this, &progress](int64_t done, int64_t total) {
    RETURN_IF_ERROR(pulse_());
    return progress ? progress(done, total) : absl::OkStatus();
  };
}

absl::StatusOr<v1::FileRef> Client::Upload(const Path& path, const std::string& name,
                                           const TransferProgress& progress) const {
  return blobs_.Upload(path, name, WithPulse(progress));
}

absl::Status Client::Download(const v1::FileRef& file, const Path& path,
                              const TransferProgress& progress) const {
  return blobs_.Download(file, path, WithPulse(progress));
}

}  // namespace traind::client
