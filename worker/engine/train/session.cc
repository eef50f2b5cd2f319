#include "worker/engine/train/session.h"

#include <cmath>

#include "absl/strings/str_format.h"
#include "common/status_macros.h"
#include "worker/engine/checks/verdict.h"
#include "worker/engine/device/catch_errors.h"
#include "worker/engine/device/cpu_device.h"
#include "worker/engine/export/export.h"
#include "worker/engine/train/checkpointer.h"
#include "worker/engine/train/run_checks.h"
#include "worker/engine/train/trainer.h"

namespace traind::engine {
namespace {

// One job on a gang: its adapters, data and progress.
class Run {
 public:
  Run(const RankTask& task, Gang& gang, Checkpointer& checkpointer, Observer& observer)
      : task_(task),
        gang_(gang),
        checkpointer_(checkpointer),
        observer_(observer),
        adapters_(task.request.model, task.request.lora, gang.plan.activation_dtype, gang.device) {}

  absl::StatusOr<TrainedAdapter> Execute() {
    observer_.OnProgress(Phase::kCheck, 0, 0);
    RETURN_IF_ERROR(StartAdapters());
    TrainedAdapter trained;
    // The workspace and the optimizer are freed first, which leaves the export their memory.
    ASSIGN_OR_RETURN(trained.change, TrainAndProbe());
    // Only the first step of a warm-up has a rate of 0 where a later one has not.
    trained.was_updated = LearningRateAt(task_.train, 1) > 0 ||
                          (task_.train.total_steps > 1 && LearningRateAt(task_.train, 2) > 0);
    if (task_.rank == 0 && !gang_.summary.suspended) trained.values = adapters_.Download();
    return trained;
  }

 private:
  absl::Status StartAdapters() {
    const LoraConfig& lora = adapters_.config();
    if (task_.rank == 0) {
      std::vector<float> values = FreshAdapterValues(adapters_.layout(), task_.train.batches.seed);
      if (!task_.initial_adapter.empty()) {
        RETURN_IF_ERROR(
            ReadAdapterValues(task_.initial_adapter, task_.request.model, lora, values));
      }
      adapters_.Upload(values);
    }
    RETURN_IF_ERROR(gang_.ranks.Broadcast(adapters_.values().data, adapters_.values().bytes()));
    adapters_.Publish(gang_.ops);
    return CheckAdaptersEqual(gang_, adapters_, "before step 1", observer_);
  }

  absl::StatusOr<float> TrainAndProbe() {
    ASSIGN_OR_RETURN(const TokenFile rows, TokenFile::Open(task_.train_tokens));
    Decoder decoder(gang_.request, gang_.plan, *gang_.base, gang_.device, gang_.ops);
    ASSIGN_OR_RETURN(const Probe probe, Probe::OfBase(decoder, rows));
    ASSIGN_OR_RETURN(const float change, probe.ChangeBy(decoder, adapters_));
    if (task_.rank == 0 && task_.initial_adapter.empty()) {
      RETURN_IF_ERROR(CheckFreshAdapters(gang_, change, observer_));
    }
    Trainer trainer(gang_, decoder, adapters_, rows, task_.train);
    if (task_.first_step > 1) RETURN_IF_ERROR(Resume(trainer));
    const Verdict finite{observer_, kFiniteCheck};
    const absl::Status status = Train(trainer);
    if (absl::IsOutOfRange(status)) return finite.Fail(std::string(status.message()));
    RETURN_IF_ERROR(status);
    if (gang_.summary.suspended) return change;
    RETURN_IF_ERROR(finite.Pass("every loss, gradient and update was finite"));
    RETURN_IF_ERROR(CheckAdaptersEqual(gang_, adapters_, "after the last step", observer_));
    return probe.ChangeBy(decoder, adapters_);
  }

  absl::Status Resume(const Trainer& trainer) {
    RETURN_IF_ERROR(checkpointer_.Restore(trainer.optimizer()));
    adapters_.Publish(gang_.ops);
    return CheckAdaptersEqual(gang_, adapters_, absl::StrCat("before step ", task_.first_step),
                              observer_);
  }

  absl::Status Train(Trainer& trainer) {
    std::optional<TokenFile> eval;
    if (!task_.eval_tokens.empty()) {
      ASSIGN_OR_RETURN(eval, TokenFile::Open(task_.eval_tokens));
    }
    const int64_t total = task_.train.total_steps;
    const int64_t eval_every = task_.train.eval_every.value_or(trainer.steps_per_epoch());
    observer_.OnProgress(Phase::kTrain, task_.first_step - 1, total);
    for (int64_t step = task_.first_step; step <= total; ++step) {
      ASSIGN_OR_RETURN(StepReport report, trainer.Step(step));
      if (step == 1) RETURN_IF_ERROR(CheckFirstLoss(task_, report.loss, observer_));
      WarnOnceOfDivergence(report);
      if (step == std::min<int64_t>(2, total)) WarnOfSlowTransport(report);
      if (eval && (step == total || (eval_every > 0 && step % eval_every == 0))) {
        ASSIGN_OR_RETURN(report.eval_loss, trainer.Evaluate(*eval));
      }
      observer_.OnStep(report);
      observer_.OnProgress(Phase::kTrain, step, total);
      if (step == total) break;
      if (report.suspend) return Suspend(report, trainer);
      checkpointer_.AfterStep(report, trainer.optimizer());
    }
    return absl::OkStatus();
  }

  // The ranks part first, so that no disk can be slow enough to time the others out.
  absl::Status Suspend(const StepReport& report, const Trainer& trainer) {
    gang_.summary.suspended = true;
    RETURN_IF_ERROR(gang_.ranks.Leave());
    checkpointer_.Take(report, trainer.optimizer());
    return absl::OkStatus();
  }

  void WarnOnceOfDivergence(const StepReport& report) {
    if (!first_loss_) first_loss_ = report.loss;
    if (task_.rank != 0 || has_diverged_) return;
    if (const auto warning = FindDivergence(task_.request.model, *first_loss_, report)) {
      observer_.OnWarning(*warning);
      has_diverged_ = true;
    }
  }

  void WarnOfSlowTransport(const StepReport& report) const {
    const double rate = gang_.summary.transport_bytes_per_second;
    const int64_t bytes = gang_.plan.bytes_moved_per_step;
    if (task_.rank != 0 || !gang_.plan.sharded()) return;
    if (static_cast<double>(bytes) / rate < report.step_seconds / 2) return;
    observer_.OnWarning(absl::StrFormat(
        "gathers dominate the step: each rank receives %s at %s a second, in a step of %.2f s. "
        "Raise train.global_batch_size, or set resources.sharding: replicate if the base fits",
        FormatBytes(bytes), FormatBytes(static_cast<int64_t>(rate)), report.step_seconds));
  }

  const RankTask& task_;
  Gang& gang_;
  Checkpointer& checkpointer_;
  Observer& observer_;
  Adapters adapters_;
  std::optional<double> first_loss_;
  bool has_diverged_ = false;
};

}  // namespace

absl::StatusOr<RankSummary> RunOn(const RankTask& task, Gang& gang, Observer& observer) {
  auto checkpointer = std::make_unique<Checkpointer>(task, gang, observer);
  ASSIGN_OR_RETURN(const TrainedAdapter trained,
                   Run(task, gang, *checkpointer, observer).Execute());
  if (gang.summary.suspended) return gang.summary;
  // The other ranks are done, so that no export can be slow enough to time them out.
  RETURN_IF_ERROR(gang.ranks.Leave());
  checkpointer.reset();
  observer.OnProgress(Phase::kExport, 0, 0);
  if (task.rank == 0 && !task.output_folder.empty()) {
    RETURN_IF_ERROR(Export(task, gang.plan.base_dtype, trained, observer));
  }
  RankSummary summary = gang.summary;
  summary.peak_host_bytes = PeakHostBytes();
  summary.peak_device_bytes = gang.device.PeakBytes();
  gang.profiler.Report(summary);
  return summary;
}

absl::StatusOr<RankSummary> RunRankOn(const RankTask& task, Device& device, Collectives& ranks,
                                      TensorSource* weights, Observer& observer) {
  return CatchErrors([&]() -> absl::StatusOr<RankSummary> {
    ASSIGN_OR_RETURN(const auto gang, Gang::Start(task, device, ranks, weights, observer));
    return RunOn(task, *gang, observer);
  });
}

}  // namespace traind::engine
