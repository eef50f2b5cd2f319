#include "job/report/trials.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <tuple>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"

namespace traind {
namespace {

std::string WhatHappened(const v1::Trial& before, const v1::Trial& after, Metric metric) {
  const bool changed = after.state() != before.state();
  if (changed && after.state() == v1::JOB_STATE_FAILED) return "failed: " + after.error().message();
  const std::string evaluation = EvaluationText(MeritOf(after, metric), metric);
  if (changed && after.state() == v1::JOB_STATE_SUCCEEDED) {
    return after.has_eval_loss()
               ? "succeeded, with " + evaluation
               : absl::StrFormat("succeeded, with a last loss of %.4f", after.loss());
  }
  if (after.outranked() != before.outranked()) {
    return after.outranked()
               ? absl::StrCat("is stopped at step ", after.step(), ", outranked with ", evaluation)
               : "goes on, since every better trial has failed";
  }
  if (const int rungs = after.rung_losses_size(); rungs > before.rung_losses_size()) {
    return absl::StrCat("reached rung ", rungs, " at step ", after.step(), ", with ",
                        EvaluationText(MeritAtRung(after, rungs - 1, metric), metric));
  }
  if (changed && after.state() == v1::JOB_STATE_CANCELLED) return "was cancelled";
  return changed && after.state() == v1::JOB_STATE_RUNNING ? "is running" : "";
}

}  // namespace

std::string TrialId(std::string_view sweep_id, int number) {
  return absl::StrCat(sweep_id, "-", number);
}

std::string TopJobId(std::string_view job_id) {
  return std::string(job_id.substr(0, job_id.find('-')));
}

void ApplySweepChange(const v1::Sweep& change, v1::Sweep& sweep) {
  auto& trials = *sweep.mutable_trials();
  for (const v1::Trial& trial : change.trials()) {
    const auto old = std::ranges::find(trials, trial.number(), &v1::Trial::number);
    *(old == trials.end() ? trials.Add() : &*old) = trial;
  }
  sweep.set_best_trial(change.best_trial());
}

void FollowJob(const v1::Job& job, v1::Trial& trial) {
  trial.set_state(job.state());
  trial.set_wait_reason(job.wait_reason());
  if (job.has_error()) *trial.mutable_error() = job.error();
  trial.set_step(job.last_step().step());
  trial.set_total_steps(job.preparation().total_steps());
  if (job.has_last_step()) trial.set_loss(job.last_step().loss());
  if (const std::optional<Scores> scores = ScoresAfter(job)) SetScores(*scores, trial);
}

void SetScores(const Scores& scores, v1::Trial& trial) {
  trial.set_eval_loss(scores.loss);
  trial.clear_eval_exact_match();
  if (scores.exact_match) trial.set_eval_exact_match(*scores.exact_match);
  trial.clear_eval_reward_accuracy();
  trial.clear_eval_reward_margin();
  if (scores.rewards.has_accuracy()) trial.set_eval_reward_accuracy(scores.rewards.accuracy());
  if (scores.rewards.has_margin()) trial.set_eval_reward_margin(scores.rewards.margin());
}

// A sweep is stored as it was written, in any case of letters.
Metric MetricNamed(std::string_view name) {
  for (const Metric metric : {Metric::kExactMatch, Metric::kRewardAccuracy}) {
    if (absl::EqualsIgnoreCase(name, NameOf(metric))) return metric;
  }
  return Metric::kLoss;
}

std::string_view NameOf(Metric metric) {
  if (metric == Metric::kLoss) return "loss";
  return metric == Metric::kExactMatch ? "exact_match" : "reward_accuracy";
}

std::string LabelOf(Metric metric) { return absl::StrReplaceAll(NameOf(metric), {{"_", " "}}); }

Metric MetricOf(const v1::Job& job) { return MetricNamed(job.spec().sweep().metric()); }

Merit MeritOf(const v1::Trial& trial, Metric metric) {
  Merit merit{.loss = trial.has_loss() ? trial.loss() : INFINITY};
  if (trial.has_eval_loss()) merit.loss = trial.eval_loss();
  if (metric == Metric::kExactMatch) {
    merit.share = trial.has_eval_exact_match() ? trial.eval_exact_match() : NAN;
  } else if (metric == Metric::kRewardAccuracy) {
    merit.share = trial.has_eval_reward_accuracy() ? trial.eval_reward_accuracy() : NAN;
  }
  return merit;
}

Merit MeritAtRung(const v1::Trial& trial, int rung, Metric metric) {
  Merit merit{.loss = trial.rung_losses(rung)};
  const auto& shares =
      metric == Metric::kExactMatch ? trial.rung_exact_matches() : trial.rung_reward_accuracies();
  if (metric != Metric::kLoss) merit.share = rung < shares.size() ? shares[rung] : NAN;
  return merit;
}

bool RanksBefore(const v1::Trial& a, const v1::Trial& b, Metric metric) {
  const auto key = [&](const v1::Trial& trial) {
    return std::tuple(trial.state() != v1::JOB_STATE_SUCCEEDED,
                      trial.state() == v1::JOB_STATE_FAILED, !trial.has_eval_loss(),
                      MeritOf(trial, metric).Key(), trial.number());
  };
  return key(a) < key(b);
}

std::vector<v1::Trial> Ranked(const v1::Sweep& sweep, Metric metric) {
  std::vector<v1::Trial> trials(sweep.trials().begin(), sweep.trials().end());
  std::ranges::sort(
      trials, [&](const v1::Trial& a, const v1::Trial& b) { return RanksBefore(a, b, metric); });
  return trials;
}

std::string EvaluationText(const Merit& merit, Metric metric) {
  const std::string loss = absl::StrFormat("an evaluation loss of %.4f", merit.loss);
  if (metric == Metric::kLoss || std::isnan(merit.share)) return loss;
  return absl::StrFormat("%s %s of %.1f%% and %s", metric == Metric::kExactMatch ? "an" : "a",
                         LabelOf(metric), 100 * merit.share, loss);
}

std::string SettingsText(const v1::Trial& trial) {
  const std::map<std::string, std::string> ordered(trial.settings().begin(),
                                                   trial.settings().end());
  return absl::StrJoin(ordered, " ", absl::PairFormatter("="));
}

std::string NarrateTrial(const v1::Trial& before, const v1::Trial& after, Metric metric) {
  const std::string what = WhatHappened(before, after, metric);
  if (what.empty()) return "";
  return absl::StrCat("trial ", after.number(), " (", SettingsText(after), ") ", what);
}

}  // namespace traind
