#include "job/report/scores.h"

#include "job/report/findings.h"

namespace traind {
namespace {

std::optional<double> IfSet(bool is_set, double value) {
  return is_set ? std::optional(value) : std::nullopt;
}

// For a step, or a run's outcome.
template <typename Message>
std::optional<Scores> ScoresIn(const Message& message, int64_t step) {
  if (!message.has_eval_loss()) return std::nullopt;
  return Scores{step, message.eval_loss(),
                IfSet(message.has_eval_exact_match(), message.eval_exact_match()),
                IfSet(message.has_eval_token_accuracy(), message.eval_token_accuracy()),
                message.eval_rewards()};
}

}  // namespace

std::optional<Scores> ScoresOf(const v1::Step& step) { return ScoresIn(step, step.step()); }

Scores ScoresOf(const v1::Evaluation& baseline) {
  return {0, baseline.loss(), IfSet(baseline.has_exact_match(), baseline.exact_match()),
          baseline.token_accuracy(), baseline.rewards()};
}

std::optional<Scores> ScoresBefore(const v1::Job& job) {
  const v1::Finding& finding = LastFinding(job, v1::Finding::kBaseline);
  return finding.has_baseline() ? std::optional(ScoresOf(finding.baseline())) : std::nullopt;
}

std::optional<Scores> ScoresAfter(const v1::Job& job) {
  const v1::RunOutcome& outcome = LastFinding(job, v1::Finding::kOutcome).outcome();
  std::optional<Scores> after = ScoresIn(outcome, outcome.exported_step());
  FollowScores(job, job.last_step(), after);
  return after;
}

void FollowScores(const v1::Job& job, const v1::Step& step, std::optional<Scores>& after) {
  if (!step.has_eval_loss()) return;
  const v1::RunOutcome& outcome = LastFinding(job, v1::Finding::kOutcome).outcome();
  if (!outcome.has_eval_loss() || outcome.exported_step() == step.step()) after = ScoresOf(step);
}

}  // namespace traind
