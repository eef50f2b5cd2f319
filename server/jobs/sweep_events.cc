#include "server/jobs/sweep_events.h"

#include <algorithm>
#include <cmath>

#include "absl/strings/str_cat.h"
#include "common/printable.h"
#include "common/rpc/timestamp.h"
#include "job/report/trials.h"
#include "server/jobs/events.h"
#include "server/sweeps/standing.h"

namespace traind::server {
namespace {

constexpr char kNoRewardAccuracy[] =
    "the evaluation rows all have one label, so there is no reward accuracy, and the sweep ranks "
    "by the loss, whose scale depends on train.beta and the weights; give data.eval rows of both "
    "labels";

// A warning that several trials share, such as one about their data, is passed on once.
void PassOnWarnings(const v1::Job& from, int number, const v1::Job& sweep, Journal::Entry& entry) {
  std::vector<std::string> warnings(from.warnings().begin(), from.warnings().end());
  for (const v1::Finding& finding : from.findings()) {
    if (finding.has_guard() && !finding.guard().stops_job()) {
      warnings.push_back(PrintableLines(finding.guard().message()));
    }
  }
  const v1::DataReport& eval = from.preparation().eval();
  if (MetricOf(sweep) == Metric::kRewardAccuracy && eval.has_undesirable_rows() &&
      (eval.undesirable_rows() == 0 || eval.undesirable_rows() == eval.rows())) {
    warnings.emplace_back(kNoRewardAccuracy);
  }
  for (const std::string& warning : warnings) {
    const auto same = [&](const std::string& known) { return known.ends_with(warning); };
    if (std::ranges::any_of(sweep.warnings(), same) ||
        std::ranges::any_of(entry.events, same, &v1::Event::warning)) {
      continue;
    }
    entry.events.push_back(WarningEvent(absl::StrCat("trial ", number, ": ", warning)));
  }
}

// A rung counts only once the ranks have checkpointed and gone, so that the trial can be resumed at
// once.
void NoteRung(const v1::Job& job, int64_t rung_step, v1::Trial& trial) {
  const bool idle = job.state() == v1::JOB_STATE_QUEUED || job.state() == v1::JOB_STATE_PAUSED;
  if (!idle || rung_step <= 0 || trial.step() < rung_step) return;
  const Scores scores = ScoresOf(job.last_step()).value_or(Scores{.loss = NAN});
  // Rungs that an earlier release recorded have no exact match.
  trial.mutable_rung_exact_matches()->resize(trial.rung_losses_size(), NAN);
  trial.add_rung_exact_matches(scores.exact_match.value_or(NAN));
  if (job.last_step().has_rewards()) {
    trial.add_rung_reward_accuracies(scores.rewards.has_accuracy() ? scores.rewards.accuracy()
                                                                   : NAN);
  }
  trial.add_rung_losses(scores.loss);
}

}  // namespace

v1::Event FirstStanding(const std::string& id, const std::vector<PlannedTrial>& plans) {
  v1::Event event;
  for (const PlannedTrial& plan : plans) {
    v1::Trial& trial = *event.mutable_sweep()->add_trials() = plan.trial;
    trial.set_job_id(TrialId(id, trial.number()));
    trial.set_state(v1::JOB_STATE_QUEUED);
  }
  return event;
}

Journal::Entry FollowTrials(const v1::Job& sweep, std::span<const v1::Job* const> jobs,
                            absl::Time now) {
  const v1::Sweep& before = sweep.sweep();
  const std::vector<HalvingDecision> decisions = DecideTrials(before, sweep.spec().sweep());
  v1::Sweep after = before;
  Journal::Entry entry;
  for (v1::Trial& trial : *after.mutable_trials()) {
    const v1::Job* job = jobs[trial.number() - 1];
    if (job == nullptr) continue;
    FollowJob(*job, trial);
    PassOnWarnings(*job, trial.number(), sweep, entry);
    NoteRung(*job, PauseStep(sweep, trial, decisions[trial.number() - 1]), trial);
  }
  MarkStanding(after, sweep.spec().sweep());
  const std::optional<v1::Sweep> change = ChangeBetween(before, after);
  if (!change) return entry;
  *entry.events.emplace_back().mutable_sweep() = *change;
  for (const v1::Trial& trial : change->trials()) {
    const std::string text =
        NarrateTrial(before.trials(trial.number() - 1), trial, MetricOf(sweep));
    if (text.empty()) continue;
    v1::LogLine& line = entry.logs.emplace_back();
    *line.mutable_time() = ToTimestamp(now);
    line.set_text(Printable(text));
  }
  return entry;
}

}  // namespace traind::server
