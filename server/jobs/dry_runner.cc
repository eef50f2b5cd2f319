#include "server/jobs/dry_runner.h"

#include <algorithm>
#include <map>

#include "absl/cleanup/cleanup.h"
#include "absl/time/clock.h"
#include "common/rpc/errors.h"
#include "common/status_macros.h"
#include "job/report/trials.h"
#include "job/requests.h"
#include "job/spec/job_spec.h"
#include "server/jobs/admission.h"
#include "server/jobs/tasks.h"
#include "server/scheduler/placement.h"
#include "server/scheduler/pool.h"
#include "server/sweeps/trial_specs.h"

namespace traind::server {
namespace {

constexpr int kMaxDryRuns = 8;
constexpr absl::Duration kWaitForWorker = absl::Seconds(5);
constexpr absl::Duration kPoll = absl::Milliseconds(250);

// Round figures for what an H100 sustains in bf16, and for what a GPU receives over each link.
constexpr double kAssumedFlopsPerSecond = 500e12;
constexpr std::pair<const char*, double> kAssumedLinks[] = {{"NVLink", 300e9},
                                                            {"InfiniBand 400 Gb/s", 40e9},
                                                            {"PCIe 4", 20e9},
                                                            {"Ethernet 25 Gb/s", 2.5e9}};

// Passes rows and progress on until the call that wants them returns, which its task may outlive.
struct Relay {
  absl::Status Pass(const Gang::Updates& updates) {
    v1::PreviewJobResponse response;
    const v1::Progress* progress = nullptr;
    for (const v1::TaskUpdate& update : updates) {
      if (update.has_row()) *response.add_rows() = update.row();
      if (update.has_progress()) progress = &update.progress();
    }
    absl::MutexLock lock(mutex);
    if (send_progress && progress != nullptr) send_progress(*progress);
    if (send_rows && !response.rows().empty()) send_rows(response);
    return absl::OkStatus();
  }

  void Close() {
    absl::MutexLock lock(mutex);
    send_rows = nullptr;
    send_progress = nullptr;
  }

  absl::Mutex mutex;
  DryRunner::SendRows send_rows ABSL_GUARDED_BY(mutex);
  DryRunner::SendProgress send_progress ABSL_GUARDED_BY(mutex);
};

absl::Status NoWorker(const absl::Status& reason_to_wait) {
  return WithReason(v1::CALL_ERROR_NO_WORKER,
                    absl::FailedPreconditionError(reason_to_wait.message()));
}

v1::Task DryRunTask(const v1::JobSpec& spec, const v1::JobInputs& inputs) {
  v1::Task task;
  *task.mutable_spec() = WithDefaults(spec);
  *task.mutable_inputs() = inputs;
  task.mutable_prepare()->set_dry_run(true);
  task.mutable_prepare()->set_template_time(absl::ToUnixSeconds(absl::Now()));
  return task;
}

Cluster::ModelQuestion AskAboutModel(Cluster& cluster, const v1::JobSpec& spec) {
  return HasLocalModel(spec) ? cluster.AskAbout(spec.model().source()) : nullptr;
}

// Preparing needs no device, so where the job's own kind is missing, any worker will do.
v1::JobSpec WithPresentDevice(v1::JobSpec spec, const std::vector<WorkerView>& workers) {
  if (FindPool(spec, workers).empty()) spec.mutable_resources()->set_device("auto");
  return spec;
}

absl::StatusOr<std::string> LeastBusy(const std::vector<const WorkerView*>& hosts) {
  const WorkerView* best = std::ranges::min(
      hosts, {}, [](const WorkerView* host) { return std::pair(host->dry_runs, host->preparing); });
  if (best->dry_runs < kMaxDryRuns) return best->info.incarnation();
  return absl::UnavailableError(absl::StrCat("each worker is answering ", kMaxDryRuns,
                                             " validations or previews; try again later"));
}

absl::Status CheckGpus(const v1::ValidateJobRequest& request) {
  const int most = LimitOf("resources.ranks");
  const auto plausible = [](int64_t bytes) { return bytes > 0 && bytes <= (int64_t{1} << 50); };
  if (request.gpu_bytes_size() <= most && std::ranges::all_of(request.gpu_bytes(), plausible)) {
    return absl::OkStatus();
  }
  return BadInput("plan for at most ", most, " GPUs, each with between 1 byte and 1 PiB");
}

// A job with more ranks than the cluster has slots is valid, but would wait. It is planned as if
// more workers like the first host had joined.
absl::StatusOr<Placement> PlaceOnCluster(const PlacementRequest& request,
                                         const std::vector<WorkerView>& workers) {
  absl::StatusOr<Placement> placement = PlaceWhenIdle(request, workers);
  if (!absl::IsUnavailable(placement.status())) return placement;
  const auto hosts = FindHosts(request.spec, workers);
  if (!hosts.ok()) return NoWorker(hosts.status());
  const WorkerView& host = *hosts->front();
  const std::string warning =
      absl::StrCat("the job would wait: it ", placement.status().message(),
                   "; this plan is for more workers like ", host.info.name());
  const std::vector<int64_t> memory(std::max(1, request.spec.resources().ranks()),
                                    host.memory_bytes() / host.info.slots());
  placement = PlanFor(request, host.info.device(), memory);
  if (placement.ok()) placement->warnings.push_back(warning);
  return placement;
}

void EstimateScaling(const Plan& plan, v1::ValidateJobResponse& response) {
  if (response.plan().device() != v1::DEVICE_KIND_CUDA || plan.ranks.size() < 2) return;
  for (const auto& [link, rate] : kAssumedLinks) {
    v1::ScalingEstimate& estimate = *response.add_scaling();
    estimate.set_link(link);
    estimate.set_assumed_link_bytes_per_second(rate);
    estimate.set_assumed_device_flops_per_second(kAssumedFlopsPerSecond);
    estimate.set_efficiency(ExpectedEfficiency(plan, kAssumedFlopsPerSecond, rate));
  }
}

int64_t PlannedBytes(const v1::Plan& plan) {
  int64_t bytes = 0;
  for (const v1::RankPlan& rank : plan.ranks()) bytes += rank.total_bytes();
  return bytes;
}

}  // namespace

absl::StatusOr<std::string> DryRunner::AwaitHost(const v1::JobSpec& spec,
                                                 const IsCancelled& cancelled) {
  const absl::Time deadline = absl::Now() + kWaitForWorker;
  while (true) {
    const int64_t seen = cluster_.changed().count();
    const std::vector<WorkerView> workers = cluster_.View();
    const auto hosts = FindHosts(WithPresentDevice(spec, workers), workers);
    absl::StatusOr<std::string> host = hosts.ok() ? LeastBusy(*hosts) : hosts.status();
    if (!absl::IsUnavailable(host.status())) return host;
    if (absl::Now() > deadline || cancelled()) return NoWorker(host.status());
    cluster_.changed().AwaitPast(seen, kPoll);
  }
}

absl::StatusOr<v1::PreparedJob> DryRunner::DryRun(v1::Task task, const SendRows& send_rows,
                                                  const SendProgress& send_progress,
                                                  const IsCancelled& cancelled) {
  ASSIGN_OR_RETURN(const std::string host, AwaitHost(task.spec(), cancelled));
  const auto relay = std::make_shared<Relay>();
  relay->send_rows = send_rows;
  relay->send_progress = send_progress;
  const std::shared_ptr<Gang> gang = cluster_.Launch(
      {{.incarnation = host, .task = std::move(task)}},
      [relay](const v1::ReportRequest& batch) { return relay->Pass(batch.updates()); });
  const absl::Cleanup stop = [&] {
    gang->Stop(absl::Now());
    relay->Close();
  };
  while (!cancelled()) {
    const int64_t seen = cluster_.changed().count();
    if (const std::optional<v1::TaskEnd> result = gang->result()) {
      if (result->has_prepared()) return result->prepared();
      if (result->has_error()) return FromJobError(result->error());
      return absl::UnavailableError("the worker stopped while it checked the job; try again");
    }
    cluster_.changed().AwaitPast(seen, kPoll);
  }
  return absl::UnavailableError("the call was cancelled");
}

absl::StatusOr<v1::ValidateJobResponse> DryRunner::Validate(const v1::ValidateJobRequest& request,
                                                            const SendProgress& send,
                                                            const IsCancelled& cancelled) {
  const auto admit = request.gpu_bytes().empty() ? Admit : AdmitForPlanning;
  RETURN_IF_ERROR(admit(request.spec(), request.inputs(), blobs_));
  RETURN_IF_ERROR(CheckGpus(request));
  return request.spec().has_sweep() ? ValidateSweep(request, send, cancelled)
                                    : ValidateOne(request, send, cancelled);
}

absl::StatusOr<v1::ValidateJobResponse> DryRunner::ValidateSweep(v1::ValidateJobRequest request,
                                                                 const SendProgress& send,
                                                                 const IsCancelled& cancelled) {
  const v1::OutputSpec output = request.spec().output();
  std::vector<PlannedTrial> plans = PlanTrials(request.spec());
  std::map<std::string, int64_t> steps_by_shape;
  v1::ValidateJobResponse largest;
  for (PlannedTrial& plan : plans) {
    const auto [steps, is_new] = steps_by_shape.emplace(ShapeKey(plan.spec), 0);
    if (is_new) {
      *request.mutable_spec() = plan.spec;
      request.mutable_spec()->mutable_output()->MergeFrom(output);
      absl::StatusOr<v1::ValidateJobResponse> one = ValidateOne(request, send, cancelled);
      if (absl::IsInvalidArgument(one.status())) {
        return At(absl::StrCat("trial ", plan.trial.number(), " (", SettingsText(plan.trial), ")"),
                  one.status());
      }
      RETURN_IF_ERROR(one.status());
      steps->second = one->preparation().total_steps();
      if (PlannedBytes(one->plan()) > PlannedBytes(largest.plan())) largest = *std::move(one);
    }
    plan.trial.set_total_steps(steps->second);
  }
  for (const PlannedTrial& plan : plans) *largest.add_trials() = plan.trial;
  return largest;
}

absl::StatusOr<v1::ValidateJobResponse> DryRunner::ValidateOne(
    const v1::ValidateJobRequest& request, const SendProgress& send, const IsCancelled& cancelled) {
  const Cluster::ModelQuestion question = AskAboutModel(cluster_, request.spec());
  v1::Task task = DryRunTask(request.spec(), request.inputs());
  task.mutable_prepare()->set_ignore_local_weights(!request.gpu_bytes().empty());
  ASSIGN_OR_RETURN(const v1::PreparedJob prepared,
                   DryRun(std::move(task), nullptr, send, cancelled));
  ASSIGN_OR_RETURN(const PlanRequest plan_request, PlanRequestOf(prepared));
  const PlacementRequest job{prepared.spec(), plan_request};
  const std::vector<int64_t> gpus(request.gpu_bytes().begin(), request.gpu_bytes().end());
  ASSIGN_OR_RETURN(const Placement placement, gpus.empty()
                                                  ? PlaceOnCluster(job, cluster_.View())
                                                  : PlanFor(job, v1::DEVICE_KIND_CUDA, gpus));
  v1::ValidateJobResponse response;
  *response.mutable_spec() = prepared.spec();
  *response.mutable_preparation() = prepared.preparation();
  *response.mutable_plan() = placement.plan;
  *response.mutable_warnings() = prepared.warnings();
  for (const std::string& warning : placement.warnings) response.add_warnings(warning);
  EstimateScaling(placement.planned, response);
  return response;
}

absl::Status DryRunner::Preview(const v1::PreviewJobRequest& request, const SendRows& send,
                                const IsCancelled& cancelled) {
  RETURN_IF_ERROR(Admit(request.spec(), request.inputs(), blobs_));
  if (request.max_rows() < 0) return BadInput("max_rows must not be negative");
  if (request.eval() && !HasEvaluation(request.spec())) {
    return BadInput("the job has no evaluation rows to show; set data.eval or data.eval_fraction");
  }
  const Cluster::ModelQuestion question = AskAboutModel(cluster_, request.spec());
  const v1::JobSpec& spec = request.spec();
  v1::Task task =
      DryRunTask(spec.has_sweep() ? PlanTrials(spec).front().spec : spec, request.inputs());
  task.mutable_prepare()->mutable_preview()->set_max_rows(request.max_rows());
  task.mutable_prepare()->mutable_preview()->set_decode(request.decode());
  task.mutable_prepare()->mutable_preview()->set_eval(request.eval());
  const auto send_progress = [&](const v1::Progress& progress) {
    if (!request.progress()) return;
    v1::PreviewJobResponse response;
    *response.mutable_progress() = progress;
    send(response);
  };
  ASSIGN_OR_RETURN(const v1::PreparedJob prepared,
                   DryRun(std::move(task), send, send_progress, cancelled));
  v1::PreviewJobResponse last;
  *last.mutable_preparation() = prepared.preparation();
  *last.mutable_warnings() = prepared.warnings();
  send(last);
  return absl::OkStatus();
}

}  // namespace traind::server
