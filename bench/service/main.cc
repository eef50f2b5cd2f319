// Loads a coordinator with simulated workers, a long queue and watchers, and then times
// submissions. Prints one JSON object.

#include <CLI/CLI.hpp>
#include <atomic>
#include <iostream>
#include <list>
#include <nlohmann/json.hpp>

#include "absl/time/clock.h"
#include "bench/service/simulated_worker.h"
#include "common/daemon/daemon.h"
#include "common/rpc/blob_client.h"
#include "common/rpc/channel.h"
#include "common/rpc/errors.h"
#include "common/status_macros.h"
#include "traind/v1/job_service.grpc.pb.h"

namespace traind::bench {
namespace {

using Stub = v1::JobService::Stub;

constexpr absl::Duration kBetweenSubmissions = absl::Milliseconds(20);

struct Load {
  std::string server;
  std::string rows;
  int workers = 1000;
  int queued = 10000;
  int watchers = 100;
  int timed = 1000;
};

class Submitter {
 public:
  Submitter(Stub& stub, const v1::FileRef& rows) : stub_(stub) {
    v1::JobSpec& spec = *request_.mutable_spec();
    spec.mutable_model()->set_source("owner/model");
    spec.mutable_data()->set_train(rows.name());
    spec.mutable_resources()->set_ranks(SimulatedWorker::kSlots);
    *request_.mutable_inputs()->mutable_train() = rows;
  }

  // Jobs differ in length, so that the queue moves steadily.
  absl::StatusOr<std::string> Submit() {
    request_.set_request_id(RandomHex(32));
    request_.mutable_spec()->mutable_train()->set_max_steps(1 + random_() % 200);
    grpc::ClientContext context;
    v1::SubmitJobResponse response;
    RETURN_IF_ERROR(FromGrpc(stub_.SubmitJob(&context, request_, &response)));
    return response.job().id();
  }

 private:
  Stub& stub_;
  v1::SubmitJobRequest request_;
  std::mt19937 random_;
};

absl::StatusOr<std::vector<std::string>> JobsIn(v1::JobState state, Stub& stub) {
  std::vector<std::string> ids;
  v1::ListJobsRequest request;
  request.add_states(state);
  request.set_page_size(500);
  do {
    grpc::ClientContext context;
    v1::ListJobsResponse page;
    RETURN_IF_ERROR(FromGrpc(stub.ListJobs(&context, request, &page)));
    for (const v1::Job& job : page.jobs()) ids.push_back(job.id());
    request.set_page_token(page.next_page_token());
  } while (!request.page_token().empty());
  return ids;
}

// Follows one job after another, so that there is always a stream open.
void Watch(const std::stop_token& stop, const std::string& server, std::span<const std::string> ids,
           std::atomic<int64_t>& events) {
  Stub stub(Dial(server));
  for (const std::string& id : ids) {
    grpc::ClientContext context;
    const std::stop_callback cancel(stop, [&] { context.TryCancel(); });
    v1::WatchJobRequest request;
    request.set_job_id(id);
    const auto reader = stub.WatchJob(&context, request);
    for (v1::WatchJobResponse batch; reader->Read(&batch);) events += batch.events_size();
    if (!reader->Finish().ok()) return;
  }
}

absl::StatusOr<nlohmann::json> TimeSubmissions(const Load& load) {
  Stub stub(Dial(load.server));
  ASSIGN_OR_RETURN(const v1::FileRef rows, BlobClient(Dial(load.server)).Upload(load.rows, "rows"));
  Submitter submitter(stub, rows);
  std::vector<std::string> queued;
  while (std::ssize(queued) < load.queued) {
    for (int job = static_cast<int>(queued.size()); job < load.queued + load.workers; ++job) {
      RETURN_IF_ERROR(submitter.Submit().status());
    }
    ASSIGN_OR_RETURN(queued, JobsIn(v1::JOB_STATE_QUEUED, stub));
  }

  ASSIGN_OR_RETURN(const std::vector<std::string> running, JobsIn(v1::JOB_STATE_RUNNING, stub));
  const size_t each = running.size() / load.watchers;
  if (each == 0) return absl::InternalError("fewer jobs run than there are watchers");
  std::atomic<int64_t> events = 0;
  std::vector<std::jthread> watchers;
  for (int watcher = 0; watcher < load.watchers; ++watcher) {
    watchers.emplace_back(Watch, load.server, std::span(running).subspan(watcher * each, each),
                          std::ref(events));
  }

  std::vector<double> milliseconds;
  for (int job = 0; job < load.timed; ++job) {
    absl::SleepFor(kBetweenSubmissions);
    const absl::Time start = absl::Now();
    RETURN_IF_ERROR(submitter.Submit().status());
    milliseconds.push_back(absl::ToDoubleMilliseconds(absl::Now() - start));
  }
  return nlohmann::json{{"submit_ms", milliseconds},
                        {"queued", queued.size()},
                        {"running", running.size()},
                        {"events_watched", events.load()}};
}

absl::StatusOr<nlohmann::json> Measure(const Load& load) {
  std::list<SimulatedWorker> workers;
  for (int worker = 0; worker < load.workers; ++worker) workers.emplace_back(load.server, worker);
  absl::StatusOr<nlohmann::json> result = TimeSubmissions(load);
  for (SimulatedWorker& worker : workers) worker.RequestStop();
  return result;
}

}  // namespace
}  // namespace traind::bench

int main(int argc, char** argv) {
  traind::bench::Load load;
  CLI::App app("Times submissions to a coordinator under load.");
  app.add_option("--server", load.server)->required();
  app.add_option("--rows", load.rows, "Any file, to stand for the jobs' data")->required();
  app.add_option("--workers", load.workers)->check(CLI::PositiveNumber);
  app.add_option("--queued", load.queued)->check(CLI::PositiveNumber);
  app.add_option("--watchers", load.watchers)->check(CLI::PositiveNumber);
  app.add_option("--timed", load.timed)->check(CLI::PositiveNumber);
  CLI11_PARSE(app, argc, argv);
  const absl::StatusOr<nlohmann::json> result = traind::bench::Measure(load);
  if (result.ok()) std::cout << *result << "\n";
  return traind::ExitCodeOf(result.status());
}
