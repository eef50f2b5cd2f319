#include <algorithm>
#include <cmath>

#include "common/status_macros.h"
#include "engine/checks/check_reporter.h"
#include "engine/device/cpu_device.h"
#include "engine/export/export.h"
#include "engine/parallel/host_messages.h"
#include "engine/train/evaluation_job.h"
#include "engine/train/initial_values.h"
#include "engine/train/rank_context.h"
#include "engine/train/run_checks.h"
#include "engine/train/schedule.h"
#include "engine/train/training_loop.h"
#include "engine/train/vocabulary.h"

namespace traind::engine {
namespace {

absl::Status CreateAdapter(Run& run, const std::vector<float>& base_rows) {
  const RankTask& task = run.task;
  ASSIGN_OR_RETURN(const std::vector<float> values,
                   InitialValues(task, task.initial_adapter, base_rows));
  OptimizerSpec optimizer{task.request.adafactor, static_cast<float>(task.train.loraplus_ratio)};
  ASSIGN_OR_RETURN(optimizer.row_rates, CheckTokensLearned(run));
  ASSIGN_OR_RETURN(run.adapter, run.engine.Create(task.request.lora, values, optimizer));
  if (!task.request.lora.use_dora) return absl::OkStatus();
  // Only rank 0 has an initial adapter.
  const int is_fresh = task.initial_adapter.empty();
  ASSIGN_OR_RETURN(const auto fresh,
                   CollectFromAll(run.context.device, run.context.ranks, is_fresh));
  return fresh.front() ? run.engine.StartMagnitudes(run.adapter) : absl::OkStatus();
}

absl::Status AnswerSamples(const Run& run, int64_t step) {
  const SampleOptions& samples = run.task.samples;
  Sampling sampling;
  for (const std::vector<int32_t>& prompt : samples.prompts) {
    sampling.requests.push_back(
        {.prompt = prompt, .max_tokens = samples.max_tokens, .stop_tokens = samples.stop_tokens});
  }
  ASSIGN_OR_RETURN(const std::vector<Completion> completions,
                   run.engine.Sample({run.adapter}, sampling));
  for (int prompt = 0; const Completion& completion : completions) {
    const std::span<const int32_t> answer = completion.answer();
    run.Report({step, SampleAnswer{prompt++,
                                   {answer.begin(), answer.end()},
                                   completion.end == Completion::End::kStopToken}});
  }
  return absl::OkStatus();
}

// Trains between the checks that come before and after. Gives all but the adapter's values.
absl::StatusOr<TrainedAdapter> TrainAndCheck(Run& run, Checkpointer& checkpointer) {
  const RankTask& task = run.task;
  run.observer.OnProgress(Phase::kCheck, 0, 0);
  TrainedAdapter trained;
  ASSIGN_OR_RETURN(trained.base_rows, ReadBaseRows(run));
  RETURN_IF_ERROR(CreateAdapter(run, trained.base_rows));
  RETURN_IF_ERROR(CheckAdaptersEqual(run, "before step 1"));
  if (task.first_step == 1) RETURN_IF_ERROR(AnswerSamples(run, 0));
  ASSIGN_OR_RETURN(const TokenFile rows, TokenFile::Open(task.train_tokens));
  ASSIGN_OR_RETURN(const Probe probe, Probe::OfBase(run.engine, rows));
  ASSIGN_OR_RETURN(const float change, probe.ChangeBy(run));
  if (task.rank == 0 && task.initial_adapter.empty())
    RETURN_IF_ERROR(CheckFreshAdapters(run, change));

  TrainingLoop loop(run, rows, checkpointer);
  const CheckReporter finite{run.observer, kFiniteCheck};
  const absl::Status status = loop.Train();
  if (absl::IsOutOfRange(status)) return finite.Fail(std::string(status.message()));
  RETURN_IF_ERROR(status);
  if (run.context.summary.suspended) return trained;

  RETURN_IF_ERROR(finite.Pass("every loss, gradient and update was finite"));
  RETURN_IF_ERROR(CheckAdaptersEqual(run, "after the last step"));
  ASSIGN_OR_RETURN(const RunOutcome outcome, loop.Conclude());
  // Only the first step of a warm-up has a rate of 0 where a later one has not.
  trained.was_updated = LearningRateAt(task.train, 1) > 0 ||
                        (outcome.exported_step > 1 && LearningRateAt(task.train, 2) > 0);
  trained.last_step = loop.last_step();
  ASSIGN_OR_RETURN(trained.change, probe.ChangeBy(run));
  if (!std::isfinite(trained.change)) return trained;
  RETURN_IF_ERROR(AnswerSamples(run, trained.last_step));
  RETURN_IF_ERROR(loop.ReportWrongRows());
  return trained;
}

RankSummary FinalSummary(RankContext& context) {
  context.summary.peak_host_bytes = PeakHostBytes();
  context.summary.peak_device_bytes = context.device.PeakBytes();
  // The profile is in the result alone, so that an idle rank does not keep it.
  RankSummary result = context.summary;
  context.profiler.Report(result);
  return result;
}

}  // namespace

absl::StatusOr<RankSummary> RankContext::RunJob(const RankTask& task, Observer& observer) {
  summary.planned_bytes = plan.ranks[task.rank].total();
  const Backend backend{device, ops, *base, ranks, profiler, *task.control};
  if (task.evaluation) {
    Engine engine(request, plan, backend);
    Run run{task, *this, engine, observer};
    RETURN_IF_ERROR(RunEvaluation(run));
    return FinalSummary(*this);
  }
  auto checkpointer = std::make_unique<Checkpointer>(task, *this, observer);
  auto engine = std::make_unique<Engine>(request, plan, backend);
  Run run{task, *this, *engine, observer};
  ASSIGN_OR_RETURN(TrainedAdapter trained, TrainAndCheck(run, *checkpointer));
  if (summary.suspended) return summary;

  // The workspace and the optimizer are freed first, which leaves the export their memory.
  std::unique_ptr<Adapter> adapter = engine->Release(run.adapter);
  engine.reset();
  if (task.rank == 0) {
    trained.values.resize(adapter->values().cols);
    device.Download(adapter->values().data, trained.values.data(), adapter->values().bytes());
  }
  adapter.reset();
  // The other ranks are done, so that no export can be slow enough to time them out.
  RETURN_IF_ERROR(ranks.Leave());
  checkpointer.reset();

  observer.OnProgress(Phase::kExport, 0, 0);
  if (task.rank == 0 && !task.output_folder.empty()) {
    RETURN_IF_ERROR(Export(task, plan.base_dtype, trained, observer));
  }
  return FinalSummary(*this);
}

}  // namespace traind::engine
