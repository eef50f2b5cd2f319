#include "server/jobs/events.h"

#include <algorithm>
#include <set>

#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "common/printable.h"
#include "job/report/findings.h"
#include "job/report/rewards.h"
#include "server/jobs/job_state.h"

namespace traind::server {
namespace {

constexpr int kMaxWarnings = 100;
constexpr int kMaxAlarms = 100;
// A job's log has about this many lines for its steps.
constexpr int64_t kLoggedSteps = 100;

std::string NarrateState(const v1::StateChange& change) {
  const std::string& why = change.has_error() ? change.error().message() : change.wait_reason();
  return absl::StrCat(StateName(change.state()), why.empty() ? "" : ": ", why);
}

std::string NarrateStart(const v1::Attempt& attempt, const v1::Job& job) {
  std::set<std::string> workers;
  for (const v1::RankPlan& rank : attempt.plan().ranks()) workers.insert(rank.worker());
  const int ranks = attempt.plan().ranks_size();
  const std::string start = job.spec().has_evaluation()
                                ? absl::StrCat("row ", job.evaluation().rows() + 1)
                                : absl::StrCat("step ", attempt.first_step());
  return absl::StrFormat("attempt %d, from %s: %d rank%s on %s, %s, %s", attempt.number(), start,
                         ranks, ranks == 1 ? "" : "s", absl::StrJoin(workers, ", "),
                         attempt.plan().sharding(), attempt.plan().base_dtype());
}

std::string NarrateStep(const v1::Step& step, int64_t total) {
  const bool due = step.step() % std::max<int64_t>(1, total / kLoggedSteps) == 0;
  if (!due && step.step() != 1 && step.step() != total && !step.has_eval_loss()) return "";
  std::string text = absl::StrFormat("step %d of %d: loss %.4f, gradient norm %.4f", step.step(),
                                     total, step.loss(), step.grad_norm());
  if (step.has_rewards()) absl::StrAppend(&text, ", ", RewardsText(step.rewards()));
  if (step.has_eval_loss())
    absl::StrAppendFormat(&text, ", evaluation loss %.4f", step.eval_loss());
  if (step.has_eval_rewards()) {
    absl::StrAppend(&text, " with ", RewardsText(step.eval_rewards()));
  } else if (step.has_eval_exact_match()) {
    absl::StrAppendFormat(&text, ", exact match %.1f%%", 100 * step.eval_exact_match());
  }
  return text;
}

std::string NarrateEvaluation(const v1::EvaluationResult& news) {
  if (news.has_scores())
    return absl::StrFormat("exact match %.1f%%", 100 * news.scores().exact_match());
  const v1::Evaluation& forced = news.teacher_forced();
  return absl::StrFormat("evaluation loss %.4f%s%s", forced.loss(),
                         forced.has_rewards() ? ", " : "", RewardsText(forced.rewards()));
}

std::string NarrateCheck(const v1::Check& check) {
  const char* outcome = check.outcome() == v1::CHECK_OUTCOME_PASSED   ? "passed"
                        : check.outcome() == v1::CHECK_OUTCOME_WARNED ? "warned"
                                                                      : "failed";
  return absl::StrFormat("check %s %s: %s", check.name(), outcome, check.detail());
}

}  // namespace

v1::Event StateEvent(v1::JobState state, const std::string& wait_reason) {
  v1::Event event;
  event.mutable_state()->set_state(state);
  event.mutable_state()->set_wait_reason(wait_reason);
  return event;
}

v1::Event WarningEvent(const std::string& message) {
  v1::Event event;
  event.set_warning(PrintableLines(message));
  return event;
}

v1::Event PhaseEvent(v1::Phase phase) {
  v1::Event event;
  event.mutable_progress()->set_phase(phase);
  return event;
}

v1::Event RequestEvent(v1::JobState state) {
  v1::Event event;
  event.set_requested_state(state);
  return event;
}

std::optional<v1::Event> EventOf(const v1::TaskUpdate& update) {
  v1::Event event;
  if (update.has_progress()) *event.mutable_progress() = update.progress();
  if (update.has_step()) *event.mutable_step() = update.step();
  if (update.has_usage()) *event.mutable_usage() = update.usage();
  if (update.has_check()) *event.mutable_check() = update.check();
  if (update.has_warm_start()) event.set_warm_start(true);
  if (update.has_finding()) *event.mutable_finding() = update.finding();
  if (update.has_prediction()) *event.mutable_prediction() = update.prediction();
  if (update.has_evaluated()) *event.mutable_evaluated() = update.evaluated();
  if (update.has_warning()) event.set_warning(update.warning());
  if (update.has_rank_finished()) *event.mutable_rank_finished() = update.rank_finished();
  if (event.kind_case() == v1::Event::KIND_NOT_SET) return std::nullopt;
  return event;
}

bool IsNews(const v1::Event& event, const v1::Job& job) {
  if (event.has_warning()) {
    return job.warnings_size() < kMaxWarnings &&
           std::ranges::count(job.warnings(), event.warning()) == 0;
  }
  if (event.finding().has_guard() && !event.finding().guard().stops_job()) {
    return std::ranges::count_if(job.findings(), &v1::Finding::has_guard) < kMaxAlarms;
  }
  // Dropped here, it reaches no reader of the job.
  if (event.finding().has_wrong_row()) return job.spec().output().include_rows();
  if (event.has_checkpoint()) {
    const int64_t step = event.checkpoint().step().step();
    const int64_t newest = CheckpointedStep(job);
    return (step > newest || newest == 0) && step <= job.last_step().step();
  }
  if (event.has_prediction()) return event.prediction().row() == job.evaluation().rows();
  if (event.has_requested_state()) return event.requested_state() != job.requested_state();
  if (!event.has_check()) return true;
  return std::ranges::none_of(job.checks(), [&](const v1::Check& known) {
    return known.name() == event.check().name() && known.outcome() >= event.check().outcome();
  });
}

std::string Narrate(const v1::Event& event, const v1::Job& job) {
  if (event.has_state()) return NarrateState(event.state());
  if (event.has_started()) return NarrateStart(event.started(), job);
  if (event.has_step()) return NarrateStep(event.step(), job.preparation().total_steps());
  if (event.has_check()) return NarrateCheck(event.check());
  if (event.has_warm_start()) return "the ranks hold the base already";
  if (event.has_finding()) return Describe(event.finding());
  if (event.has_evaluated()) return NarrateEvaluation(event.evaluated());
  if (event.has_warning()) return absl::StrCat("warning: ", event.warning());
  if (event.has_checkpoint()) {
    return absl::StrCat("kept the checkpoint of step ", event.checkpoint().step().step());
  }
  if (event.has_interrupted()) {
    return absl::StrCat("interrupted: ", event.interrupted().cause().message());
  }
  if (event.has_requested_state()) {
    return absl::StrCat("asked to be ", StateName(event.requested_state()));
  }
  if (!event.has_prepared()) return "";
  const v1::Preparation& prepared = event.prepared();
  if (job.spec().has_evaluation()) {
    return absl::StrFormat("prepared %d evaluation rows", prepared.eval().rows());
  }
  return absl::StrFormat("prepared %d rows of %d tokens in all, for %d steps",
                         prepared.train().rows(), prepared.train().tokens(),
                         prepared.total_steps());
}

}  // namespace traind::server
