#include "server/monitoring/job_metrics.h"

#include <limits>

#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "common/printable.h"
#include "job/report/layer_deltas.h"
#include "job/report/rewards.h"
#include "job/spec/job_spec.h"
#include "server/packed_modules.h"

namespace traind::server {
namespace {

void MeasureStep(const v1::Step& step, const Scrape::Labels& labels, Scrape& scrape) {
  scrape.Gauge("traind_job_loss", "The last step's loss.", step.loss(), labels);
  scrape.Gauge("traind_job_grad_norm", "The last step's gradient norm.", step.grad_norm(), labels);
  scrape.Gauge("traind_job_learning_rate", "The last step's rate.", step.learning_rate(), labels);
  scrape.Gauge("traind_job_step_seconds", "The last step's time.", step.step_seconds(), labels);
  scrape.Gauge("traind_job_tokens_per_second", "The last step's speed.",
               static_cast<double>(step.tokens()) / step.step_seconds(), labels);
  for (const auto& [figure, value] : ListRewards(step.rewards())) {
    scrape.Gauge(absl::StrCat("traind_job_", figure.name),
                 absl::StrCat("The last step's ", figure.help, "."), value, labels);
  }
}

void MeasureEvaluation(const Scores& scores, const Scrape::Labels& labels, Scrape& scrape) {
  scrape.Gauge("traind_job_eval_loss", "The last evaluation's loss.", scores.loss, labels);
  if (scores.token_accuracy) {
    scrape.Gauge("traind_job_eval_token_accuracy",
                 "The share of the last evaluation's trained tokens that were right.",
                 *scores.token_accuracy, labels);
  }
  if (scores.exact_match) {
    scrape.Gauge("traind_job_eval_exact_match",
                 "The share of the last evaluation's rows that were wholly right.",
                 *scores.exact_match, labels);
  }
  for (const auto& [figure, value] : ListRewards(scores.rewards)) {
    scrape.Gauge(absl::StrCat("traind_job_eval_", figure.name),
                 absl::StrCat("The last evaluation's ", figure.help, "."), value, labels);
  }
}

bool EvaluatesNext(const v1::Job& job, int64_t steps_done) {
  const v1::Preparation& preparation = job.preparation();
  const v1::TrainSpec& train = job.spec().train();
  if (!preparation.has_eval() || job.spec().has_evaluation()) return false;
  if (job.progress().phase() == v1::PHASE_CHECK) {
    // Preferences are always evaluated first, for their reference.
    return steps_done == 0 && (train.eval_on_start() || LearnsPreferences(job.spec()));
  }
  if (job.progress().phase() != v1::PHASE_TRAIN) return false;
  const int64_t next = steps_done + 1;
  const int64_t every = train.has_eval_every() ? train.eval_every() : preparation.steps_per_epoch();
  // A trial is also evaluated at its sweep's rungs, which its own record does not show.
  return next == preparation.total_steps() || (every > 0 && next % every == 0) ||
         !job.parent_id().empty();
}

// An evaluation reports nothing until it ends. It is no slower than training on as many tokens.
double ExpectedSeconds(const v1::Job& job, const v1::Step& last) {
  if (!EvaluatesNext(job, last.step())) return last.step_seconds();
  if (last.tokens() == 0) return std::numeric_limits<double>::infinity();
  const auto tokens = static_cast<double>(last.tokens() + job.preparation().eval().tokens());
  return last.step_seconds() * tokens / static_cast<double>(last.tokens());
}

// A series for each module would be seven times as many.
void MeasureLayers(std::span<const int> layers, const v1::Deltas& deltas, Scrape::Labels labels,
                   Scrape& scrape) {
  for (const report::LayerDelta& layer : report::ByLayer(deltas, layers)) {
    labels["layer"] = std::to_string(layer.layer);
    scrape.Gauge("traind_layer_adapter_delta",
                 "The norm of the last step's change to all of a layer's A and B.", layer.delta,
                 labels);
    scrape.Gauge("traind_layer_adapter_ratio",
                 "The largest ratio in a layer of an adapter's norm to its base weight's.",
                 layer.ratio, labels);
  }
}

// Every reason has a series from the start, or its first increase would go unseen.
void MeasureRestarts(std::map<v1::ErrorReason, int64_t> restarts, Scrape& scrape) {
  for (int number = v1::ErrorReason_MIN + 1; number <= v1::ErrorReason_MAX; ++number) {
    const auto reason = static_cast<v1::ErrorReason>(number);
    const std::string name(absl::StripPrefix(v1::ErrorReason_Name(reason), "ERROR_REASON_"));
    scrape.Counter("traind_restarts_total", "Times that a job was cut short and queued again.",
                   restarts[reason], {{"reason", name}});
  }
}

}  // namespace

void JobMetrics::OnEvents(const v1::Job& job, std::span<const v1::Event> events, absl::Time now) {
  absl::MutexLock lock(mutex_);
  for (const v1::Event& event : events) {
    if (event.has_interrupted()) ++restarts_[event.interrupted().cause().reason()];
    if (event.has_started()) jobs_[job.id()] = Begin(job);
  }
  if (job.state() == v1::JOB_STATE_RUNNING && !job.attempts().empty() &&
      !jobs_.contains(job.id())) {
    jobs_[job.id()] = Adopt(job, now);
  }
  const auto entry = jobs_.find(job.id());
  if (entry == jobs_.end() || entry->second.stop_time) return;
  Metrics& metrics = entry->second;
  for (const v1::Event& event : events) {
    Update(event, metrics);
    if (event.has_started() || event.has_progress() || event.has_step()) {
      metrics.progress_time = now;
    }
  }
  metrics.expected_seconds = ExpectedSeconds(job, metrics.step);
  if (job.spec().has_evaluation()) metrics.SetEvaluation(job.evaluation());
  if (job.state() == v1::JOB_STATE_RUNNING) return;
  metrics.stop_time = now;
  stops_.emplace_back(now, job.id());
  ForgetStopped(now);
}

void JobMetrics::Metrics::SetStep(const v1::Step& latest) {
  step = latest;
  if (step.has_eval_loss()) evaluation = ScoresOf(step);
}

void JobMetrics::Metrics::SetEvaluation(const v1::EvaluationResult& result) {
  predicted_rows = result.rows();
  if (result.has_teacher_forced()) evaluation = ScoresOf(result.teacher_forced());
}

JobMetrics::Metrics JobMetrics::Begin(const v1::Job& job) {
  Metrics metrics;
  metrics.name = Printable(job.spec().name());
  metrics.attempt = job.attempts_size();
  metrics.planned_steps = job.preparation().total_steps();
  for (const v1::RankPlan& rank : job.attempts().rbegin()->plan().ranks()) {
    metrics.ranks.emplace_back().worker = Printable(rank.worker());
  }
  const v1::Job whole = UnpackModules(job);
  for (const v1::AdaptedModule& module : whole.preparation().modules()) {
    metrics.layers.push_back(module.layer());
  }
  metrics.SetStep(job.last_step());
  return metrics;
}

JobMetrics::Metrics JobMetrics::Adopt(const v1::Job& job, absl::Time now) {
  Metrics metrics = Begin(job);
  metrics.progress_time = now;
  for (const v1::RankUsage& usage : job.usage()) {
    if (usage.rank() < 0 || usage.rank() >= std::ssize(metrics.ranks)) continue;
    metrics.ranks[usage.rank()].usage = usage;
    metrics.ranks[usage.rank()].earlier_wait_seconds = usage.wait_seconds();
  }
  return metrics;
}

void JobMetrics::Update(const v1::Event& event, Metrics& metrics) {
  const int number = event.usage().rank();
  if (event.has_usage() && number >= 0 && number < std::ssize(metrics.ranks)) {
    Rank& rank = metrics.ranks[number];
    rank.usage = event.usage();
    rank.pace.OnWait(event.usage().wait_seconds() - rank.earlier_wait_seconds);
  }
  if (event.finding().has_baseline()) metrics.evaluation = ScoresOf(event.finding().baseline());
  if (!event.has_step()) return;
  metrics.SetStep(event.step());
  for (Rank& rank : metrics.ranks) rank.pace.OnStep(metrics.step.step_seconds());
}

void JobMetrics::ForgetStopped(absl::Time now) {
  for (; !stops_.empty(); stops_.pop_front()) {
    const auto& [time, id] = stops_.front();
    if (stops_.size() <= kMaxStopped && now - time <= kKeepStopped) return;
    const auto entry = jobs_.find(id);
    if (entry != jobs_.end() && entry->second.stop_time == time) jobs_.erase(entry);
  }
}

void JobMetrics::Measure(Scrape& scrape, absl::Time now) {
  // Copies, since OnEvents is called with the coordinator's lock held.
  std::map<std::string, Metrics> jobs;
  std::map<v1::ErrorReason, int64_t> restarts;
  {
    absl::MutexLock lock(mutex_);
    ForgetStopped(now);
    jobs = jobs_;
    restarts = restarts_;
  }
  MeasureRestarts(std::move(restarts), scrape);
  for (const auto& [id, metrics] : jobs) {
    const Scrape::Labels labels = {{"job_id", id}};
    MeasureJob(metrics, labels, scrape);
    MeasureLayers(metrics.layers, metrics.step.deltas(), labels, scrape);
    MeasureRanks(metrics, labels, scrape);
  }
}

void JobMetrics::MeasureJob(const Metrics& metrics, const Scrape::Labels& job, Scrape& scrape) {
  Scrape::Labels named = job;
  named["name"] = metrics.name;
  scrape.Gauge("traind_job_info", "A job's name.", 1, named);
  scrape.Gauge("traind_job_running", "0 once the job has stopped.", metrics.stop_time ? 0 : 1, job);
  scrape.Gauge("traind_job_attempt", "The number of its attempt, from 1.", metrics.attempt, job);
  scrape.Gauge("traind_job_step", "Steps done.", metrics.step.step(), job);
  scrape.Gauge("traind_job_planned_steps", "Steps in all.", metrics.planned_steps, job);
  scrape.Gauge("traind_job_progress_timestamp_seconds", "When it last made progress, in any phase.",
               absl::ToDoubleSeconds(metrics.progress_time - absl::UnixEpoch()), job);
  scrape.Gauge("traind_job_expected_seconds",
               "How long its next step may take, with any evaluation.", metrics.expected_seconds,
               job);
  if (metrics.step.step() > 0) MeasureStep(metrics.step, job, scrape);
  if (metrics.predicted_rows) {
    scrape.Gauge("traind_job_predicted_rows", "The rows that an evaluation job has answered.",
                 *metrics.predicted_rows, job);
  }
  if (metrics.evaluation) MeasureEvaluation(*metrics.evaluation, job, scrape);
}

void JobMetrics::MeasureRanks(const Metrics& metrics, Scrape::Labels labels, Scrape& scrape) {
  for (int number = 0; const Rank& rank : metrics.ranks) {
    labels["rank"] = std::to_string(number++);
    Scrape::Labels placed = labels;
    placed["worker"] = rank.worker;
    scrape.Gauge("traind_rank_info", "A rank's worker.", 1, placed);
    if (!rank.usage) continue;
    const v1::RankUsage& usage = *rank.usage;
    scrape.Gauge("traind_rank_peak_host_bytes", "A rank's peak resident memory.",
                 usage.peak_host_bytes(), labels);
    scrape.Gauge("traind_rank_peak_device_bytes", "A rank's peak GPU memory.",
                 usage.peak_device_bytes(), labels);
    scrape.Counter("traind_rank_wait_seconds_total", "Time that a rank has waited for others.",
                   usage.wait_seconds(), labels);
    if (const std::optional<double> seconds = rank.pace.seconds_per_step()) {
      scrape.Gauge("traind_rank_step_seconds", "A rank's recent time for a step, less its waiting.",
                   *seconds, labels);
    }
  }
}

}  // namespace traind::server
