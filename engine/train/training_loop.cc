#include "engine/train/training_loop.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

#include "absl/strings/str_format.h"
#include "common/random.h"
#include "common/status_macros.h"
#include "engine/checks/check_reporter.h"
#include "engine/core/batching.h"
#include "engine/device/cpu_device.h"
#include "engine/parallel/host_messages.h"
#include "engine/train/evaluation.h"
#include "engine/train/first_loss.h"
#include "engine/train/run_checks.h"
#include "engine/train/schedule.h"
#include "engine/train/step_report.h"

namespace traind::engine {

TrainingLoop::TrainingLoop(const Run& run, const TokenFile& rows, Checkpointer& checkpointer)
    : run_(run),
      task_(run.task),
      context_(run.context),
      rows_(rows),
      checkpointer_(checkpointer),
      order_(rows.size(), task_.train.batches),
      base_norms_(BaseNormsOf(run)),
      guards_(task_.request.model, task_.train, history_),
      best_values_(task_.rank == 0 && task_.request.keep_best
                       ? run.engine.adapter(run.adapter).layout().elements
                       : 0) {}

absl::Status TrainingLoop::Train() {
  if (!task_.eval_tokens.empty()) {
    ASSIGN_OR_RETURN(eval_, TokenFile::Open(task_.eval_tokens));
  }
  if (task_.train.objective.kind != ObjectiveKind::kSft) {
    preferences_.emplace(run_, rows_, history_.references);
    if (eval_) eval_preferences_.emplace(run_, *eval_, history_.eval_references);
  }
  RETURN_IF_ERROR(task_.first_step > 1 ? Resume() : EvaluateBaseline());
  FirstLossCheck first_loss;
  if (task_.first_step == 1) {
    history_.checks_best = {1};
    ASSIGN_OR_RETURN(first_loss, FirstLossCheck::Measure(run_, rows_));
    RETURN_IF_ERROR(ScoreWithInitialAdapter());
    if (context_.summary.suspended) return absl::OkStatus();
  }
  const int64_t total = task_.train.total_steps;
  run_.observer.OnProgress(Phase::kTrain, task_.first_step - 1, total);
  for (int64_t step = task_.first_step; step <= total; ++step) {
    ASSIGN_OR_RETURN(StepReport report, TakeStep(step));
    if (step == 1) RETURN_IF_ERROR(first_loss.Judge(task_, report.token_loss(), run_.observer));
    if (step == std::min<int64_t>(2, total)) WarnOfSlowTransport(report);
    ASSIGN_OR_RETURN(const bool evaluated, EvaluateIfDue(report));
    last_step_ = step;
    run_.observer.OnStep(report);
    run_.observer.OnProgress(Phase::kTrain, step, total);
    const bool is_last = step == total || (evaluated && IsOutOfPatience());
    RETURN_IF_ERROR(Guard(report, evaluated, is_last && ExportedStep() == step));
    if (is_last) break;
    if (report.suspend || step == task_.pause_step) return Suspend(report);
    checkpointer_.AfterStep(report, State());
  }
  return absl::OkStatus();
}

// The base can score a row when its step comes. An initial adapter is gone by then, so it scores
// them all first. That may take long, and has checkpoints of step 0.
absl::Status TrainingLoop::ScoreWithInitialAdapter() {
  const TrainOptions& options = task_.train;
  if (!options.objective.has_reference() || !options.continues_adapter) return absl::OkStatus();
  RankSums votes(context_.device, context_.ranks);
  double resumes = task_.checkpoints.resume_from.empty() ? 0 : 1;
  RETURN_IF_ERROR(votes.Sum(std::span(&resumes, 1)));
  if (resumes > 0) RETURN_IF_ERROR(Resume());
  const int64_t steps = std::min(options.total_steps, order_.steps_per_epoch());
  const int64_t batch = options.batches.global_batch_size;
  for (int64_t step = 1; step <= steps; ++step) {
    run_.observer.OnProgress(Phase::kReference, (step - 1) * batch,
                             std::min(steps * batch, rows_.size()));
    const std::vector<int64_t> rows = order_.ExamplesOf(step);
    // A checkpoint with nothing new in it would give a job that always fails its retries back.
    if (!preferences_->LacksReference(rows.front())) continue;
    RETURN_IF_ERROR(preferences_->ScoreReference(run_.adapter, rows));
    double suspends = task_.control->suspend ? 1 : 0;
    RETURN_IF_ERROR(votes.Sum(std::span(&suspends, 1)));
    if (suspends > 0) return Suspend({});
    checkpointer_.AfterStep({}, State());
  }
  return absl::OkStatus();
}

absl::StatusOr<StepGradient> TrainingLoop::AddSupervisedGradient(int64_t step,
                                                                 std::span<const int64_t> chosen) {
  ASSIGN_OR_RETURN(const std::vector<Example> rows, rows_.Read(chosen));
  // A row's dropout follows from the step and its place in the file.
  const uint64_t step_key = Mix(Mix(task_.train.batches.seed, kDropoutStream), step);
  std::vector<uint64_t> dropout_keys;
  for (const int64_t row : chosen) {
    if (task_.request.lora.dropout > 0) dropout_keys.push_back(Mix(step_key, row));
  }
  StepGradient gradient{DivideRows(run_.engine, rows, dropout_keys)};
  // The mean is over the whole step's targets, however they are divided.
  const auto targets = static_cast<double>(std::max<int64_t>(1, gradient.divided.targets));
  for (const Batch& batch : gradient.divided.batches) {
    const std::vector<float> weights(batch.scored.size(), static_cast<float>(1 / targets));
    RETURN_IF_ERROR(run_.engine.ForwardBackward({run_.adapter}, batch, weights));
  }
  return gradient;
}

absl::StatusOr<StepReport> TrainingLoop::TakeStep(int64_t step) {
  const TrainOptions& options = task_.train;
  const Stopwatch watch;
  context_.profiler.BeginStep();
  const std::vector<int64_t> chosen = order_.ExamplesOf(step);
  ASSIGN_OR_RETURN(const StepGradient gradient, preferences_ ? preferences_->AddGradient(chosen)
                                                             : AddSupervisedGradient(step, chosen));
  const RankBatches& own = gradient.divided;
  targets_ = own.targets;
  const auto targets = static_cast<double>(std::max<int64_t>(1, own.targets));
  const double rate = LearningRateAt(options, step);
  const OptimizerArgs args{step, static_cast<float>(rate), static_cast<float>(options.weight_decay),
                           static_cast<float>(options.max_grad_norm)};
  // Ranks hear of a suspension at different times, and must all stop after the same step.
  ASSIGN_OR_RETURN(const Measures measures,
                   run_.engine.Step(run_.adapter, args, /*vote=*/task_.control->suspend));

  const std::vector<float>& squares = measures.grad_squares;
  StepReport report{
      .step = step,
      .epoch = static_cast<double>(step) / static_cast<double>(order_.steps_per_epoch()),
      .loss = measures.loss_sum / targets,
      .grad_norm = std::sqrt(std::accumulate(squares.begin(), squares.end(), 0.0)),
      .learning_rate = rate,
      .tokens = own.tokens,
      .computed_tokens = own.computed_tokens,
      .token_accuracy = measures.hit_sum / targets,
      .deltas = DeltasOf(task_.request.lora, base_norms_, measures),
      .suspend = measures.votes > 0,
      .wait_seconds = context_.profiler.EndStep(),
      .peak_host_bytes = PeakHostBytes(),
      .peak_device_bytes = context_.device.PeakBytes()};
  if (const std::optional<PreferenceScores>& scores = gradient.preferences) {
    targets_ = scores->chosen_tokens;
    report.loss = scores->mean.loss;
    report.token_accuracy = scores->mean.token_accuracy;
    report.rewards = scores->mean.rewards;
    report.reference_loss = scores->reference_loss;
  }
  ASSIGN_OR_RETURN(const std::string place, FindNonFinite(run_, own.batches, measures));
  if (!place.empty()) {
    return absl::OutOfRangeError(absl::StrCat("at step ", step, ", ", place,
                                              " is not finite. Try a lower train.learning_rate"));
  }
  report.step_seconds = watch.seconds();
  return report;
}

absl::Status TrainingLoop::Resume() {
  RETURN_IF_ERROR(checkpointer_.Restore(State()));
  return CheckAdaptersEqual(run_, absl::StrCat("before step ", task_.first_step));
}

// Preferences always need it, since it gives the evaluation rows their reference.
absl::Status TrainingLoop::EvaluateBaseline() {
  if (!eval_ || !(task_.train.eval_on_start || preferences_)) return absl::OkStatus();
  const absl::Status status = EvaluateAdapter();
  const std::optional<Evaluation> baseline = std::exchange(evaluation_, std::nullopt);
  // The first step finds the layer in which a loss stops being finite.
  if (absl::IsOutOfRange(status)) return absl::OkStatus();
  RETURN_IF_ERROR(status);
  history_.baseline = {baseline->loss};
  if (task_.train.eval_on_start) run_.Report({0, *baseline});
  return absl::OkStatus();
}

absl::Status TrainingLoop::EvaluateAdapter() {
  if (eval_preferences_) {
    ASSIGN_OR_RETURN(const PreferenceScores scores, eval_preferences_->Evaluate(run_.adapter));
    evaluation_ = scores.mean;
  } else {
    ASSIGN_OR_RETURN(evaluation_, Evaluate(run_, run_.adapter, *eval_, {}, wrong_rows_.Listen()));
  }
  return absl::OkStatus();
}

// The evaluation of a pause stays out of the history, so that a pause changes nothing.
absl::StatusOr<bool> TrainingLoop::EvaluateIfDue(StepReport& report) {
  const int64_t every = task_.train.eval_every.value_or(order_.steps_per_epoch());
  const bool scheduled =
      report.step == task_.train.total_steps || (every > 0 && report.step % every == 0);
  if (!eval_ || !(scheduled || report.step == task_.pause_step)) return false;
  RETURN_IF_ERROR(EvaluateAdapter());
  const Evaluation& evaluation = *evaluation_;
  report.eval_loss = evaluation.loss;
  report.eval_token_accuracy = evaluation.token_accuracy;
  report.eval_exact_match = evaluation.exact_match;
  report.eval_rewards = evaluation.rewards;
  if (!scheduled) return false;
  history_.eval_steps.push_back(static_cast<double>(report.step));
  history_.eval_losses.push_back(evaluation.loss);
  if (!best_values_.empty() && history_.BestEvaluation() == history_.eval_losses.size() - 1) {
    run_.engine.Save(run_.adapter, best_values_);
  }
  return true;
}

absl::StatusOr<Checkup> TrainingLoop::TakeCheckup(bool is_final) {
  Checkup checkup{.is_final = is_final};
  // Under KTO the first steps may have only bad answers, whose loss is meant to rise.
  std::vector<int64_t> rows;
  for (int64_t step = 1; rows.empty() && step <= order_.steps_per_epoch(); ++step) {
    rows = order_.ExamplesOf(step);
    std::erase_if(rows, [&](int64_t row) { return !rows_.desirable(row); });
  }
  for (const int64_t row : rows) checkup.trained_tokens += rows_.trained(row);
  if (!rows.empty()) {
    const absl::StatusOr<Evaluation> again = Evaluate(run_, run_.adapter, rows_, rows);
    if (!absl::IsOutOfRange(again.status())) RETURN_IF_ERROR(again.status());
    checkup.on_first_rows = again.ok() ? again->loss : INFINITY;
  }
  ASSIGN_OR_RETURN(checkup.on_text, TextLoss(run_, run_.adapter, task_.probe_rows));
  ASSIGN_OR_RETURN(checkup.of_base_on_text, TextLoss(run_, kNoAdapter, task_.probe_rows));
  return checkup;
}

absl::Status TrainingLoop::Guard(const StepReport& report, bool evaluated, bool is_final) {
  std::optional<Checkup> checkup;
  if (guards_.NeedsCheckup(report, is_final)) {
    ASSIGN_OR_RETURN(checkup, TakeCheckup(is_final));
  }
  std::optional<std::string> cause;
  for (const GuardAlarm& alarm : guards_.Check(report, targets_, evaluated, checkup)) {
    run_.Report({report.step, alarm});
    if (alarm.stops_job && !cause) cause = alarm.message;
  }
  return cause ? Stop(kGuardsCheck, *cause) : absl::OkStatus();
}

absl::Status TrainingLoop::Stop(const char* check, const std::string& cause) {
  // The first rank to fail ends the others, so they wait until rank 0 has made its reports.
  RETURN_IF_ERROR(CollectFromAll(context_.device, context_.ranks, 0).status());
  // A failed check spends no retries on a run that would only stop again.
  return CheckReporter{run_.observer, check}.Fail(cause);
}

int64_t TrainingLoop::ExportedStep() const {
  const std::optional<size_t> best = history_.BestEvaluation();
  return task_.request.keep_best && best ? static_cast<int64_t>(history_.eval_steps[*best])
                                         : last_step_;
}

bool TrainingLoop::IsOutOfPatience() const {
  const TrainOptions& options = task_.train;
  return options.patience > 0 && history_.StaleEvaluations(options.min_delta) >= options.patience;
}

// The ranks part first, so that no disk can be slow enough to time the others out.
absl::Status TrainingLoop::Suspend(const StepReport& report) {
  context_.summary.suspended = true;
  RETURN_IF_ERROR(context_.ranks.Leave());
  checkpointer_.Take(report, State());
  return absl::OkStatus();
}

absl::Status TrainingLoop::CheckBestImproves(const RunOutcome& outcome) {
  const TrainOptions& options = task_.train;
  if (!task_.request.keep_best || history_.checks_best.empty()) return absl::OkStatus();
  if (!outcome.eval_loss || options.learning_rate == 0) return absl::OkStatus();
  const double start = history_.baseline.empty() ? INFINITY : history_.baseline[0];
  double base = start;
  if (preferences_) {
    // Rewards are measured from the start, so the base is no rival of an initial adapter.
    if (options.continues_adapter) base = INFINITY;
  } else if (options.continues_adapter || history_.baseline.empty()) {
    ASSIGN_OR_RETURN(const Evaluation alone, Evaluate(run_, kNoAdapter, *eval_));
    base = alone.loss;
  }
  const double rival = std::min(start, base);
  const std::string figures = absl::StrFormat(
      "the best evaluation loss is %.4f, at step %d, where %s has %.4f", *outcome.eval_loss,
      outcome.exported_step, start < base ? "the adapter in lora.init_from" : "the base", rival);
  if (*outcome.eval_loss < rival) return CheckReporter{run_.observer, kKeepBestCheck}.Pass(figures);
  return Stop(kKeepBestCheck,
              figures +
                  ": training made nothing better. Try a lower train.learning_rate, a lower "
                  "train.eval_every, or training rows that are more like the evaluation's. "
                  "train.keep_best: false exports the last step's adapter, whatever its loss");
}

absl::StatusOr<RunOutcome> TrainingLoop::Conclude() {
  RunOutcome outcome{.stopped_early = last_step_ < task_.train.total_steps,
                     .exported_step = ExportedStep()};
  if (const std::optional<size_t> best = history_.BestEvaluation()) {
    outcome.eval_loss =
        task_.request.keep_best ? history_.eval_losses[*best] : history_.eval_losses.back();
  }
  RETURN_IF_ERROR(CheckBestImproves(outcome));
  if (outcome.exported_step != last_step_) {
    const int64_t elements = run_.engine.adapter(run_.adapter).layout().elements;
    RETURN_IF_ERROR(run_.engine.Load(run_.adapter, best_values_, elements));
    // Of that step, a checkpoint holds only the loss.
    RETURN_IF_ERROR(EvaluateAdapter());
  }
  if (evaluation_) {
    outcome.eval_token_accuracy = evaluation_->token_accuracy;
    outcome.eval_exact_match = evaluation_->exact_match;
    outcome.eval_rewards = evaluation_->rewards;
  }
  run_.Report({last_step_, outcome});
  return outcome;
}

absl::Status TrainingLoop::ReportWrongRows() const {
  return eval_ ? wrong_rows_.Report(*eval_, last_step_) : absl::OkStatus();
}

void TrainingLoop::WarnOfSlowTransport(const StepReport& report) const {
  const double rate = context_.summary.transport_bytes_per_second;
  const int64_t bytes = context_.plan.bytes_moved_per_step;
  // The rate was measured over all ranks, so it says nothing of gathers within nodes.
  if (task_.rank != 0 || !context_.plan.sharded() || !context_.plan.nodes.empty()) return;
  if (static_cast<double>(bytes) / rate < report.step_seconds / 2) return;
  run_.observer.OnWarning(absl::StrFormat(
      "gathers dominate the step: each rank receives %s at %s a second, in a step of %.2f s. "
      "Raise train.global_batch_size, or set resources.sharding: replicate if the base fits",
      FormatBytes(bytes), FormatBytes(static_cast<int64_t>(rate)), report.step_seconds));
}

}  // namespace traind::engine
