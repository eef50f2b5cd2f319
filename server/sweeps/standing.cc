#include "server/sweeps/standing.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "common/bytes.h"
#include "google/protobuf/util/message_differencer.h"
#include "job/report/trials.h"
#include "job/spec/job_keys.h"

namespace traind::server {
namespace {

// A sweep has about this many events for the steps of each trial.
constexpr int64_t kFollowedSteps = 100;

int FactorOf(const v1::SweepSpec& spec) {
  if (spec.has_halving_factor()) return spec.halving_factor();
  // A sweep is stored without its defaults.
  return std::stoi(KeyNamed("sweep.halving_factor").setting.default_());
}

Contender ContenderOf(const v1::Trial& trial, Metric metric) {
  const bool out =
      trial.state() == v1::JOB_STATE_FAILED || trial.state() == v1::JOB_STATE_CANCELLED;
  const bool succeeded = trial.state() == v1::JOB_STATE_SUCCEEDED;
  std::vector<Merit> at_rungs;
  for (int rung = 0; rung < trial.rung_losses_size(); ++rung) {
    at_rungs.push_back(MeritAtRung(trial, rung, metric));
  }
  return {.state = out         ? Contender::kOut
                   : succeeded ? Contender::kSucceeded
                               : Contender::kLive,
          .at_rungs = std::move(at_rungs),
          .at_end = MeritOf(trial, metric)};
}

bool IsNews(const v1::Trial& before, v1::Trial after) {
  const int64_t stride = std::max<int64_t>(1, after.total_steps() / kFollowedSteps);
  if (std::abs(after.step() - before.step()) >= stride) return true;
  after.set_step(before.step());
  if (before.has_loss()) after.set_loss(before.loss());
  // A loss may be NaN, which is otherwise unequal to itself.
  google::protobuf::util::DefaultFieldComparator numbers;
  numbers.set_treat_nan_as_equal(true);
  google::protobuf::util::MessageDifferencer differencer;
  differencer.set_field_comparator(&numbers);
  return !differencer.Compare(before, after);
}

const v1::Trial* FirstIn(const v1::Sweep& sweep, v1::JobState state) {
  const auto found = std::ranges::find(sweep.trials(), state, &v1::Trial::state);
  return found == sweep.trials().end() ? nullptr : &*found;
}

v1::StateChange ChangeTo(v1::JobState state) {
  v1::StateChange change;
  change.set_state(state);
  return change;
}

}  // namespace

std::vector<HalvingDecision> DecideTrials(const v1::Sweep& sweep, const v1::SweepSpec& spec) {
  std::vector<Contender> contenders;
  const Metric metric = MetricNamed(spec.metric());
  for (const v1::Trial& trial : sweep.trials()) contenders.push_back(ContenderOf(trial, metric));
  return DecideHalving(contenders, spec.halving() ? std::optional(FactorOf(spec)) : std::nullopt);
}

int64_t PauseStep(const v1::Job& sweep, const v1::Trial& trial, const HalvingDecision& decision) {
  if (!decision.rung) return 0;
  const int64_t rung = RungStep(*decision.rung, sweep.sweep().trials_size(),
                                FactorOf(sweep.spec().sweep()), trial.total_steps());
  // A warm-up starts at a rate of 0, where all trials would tie. A trial's own is not used, since a
  // longer one would buy it more steps than its rivals have.
  const int64_t default_warmup = CeilDiv(3 * trial.total_steps(), 100);
  const int64_t step = std::max(rung, default_warmup + 1);
  return step < trial.total_steps() ? step : 0;
}

void MarkStanding(v1::Sweep& sweep, const v1::SweepSpec& spec) {
  const std::vector<HalvingDecision> decisions = DecideTrials(sweep, spec);
  for (v1::Trial& trial : *sweep.mutable_trials()) {
    const HalvingDecision::Kind kind = decisions[trial.number() - 1].kind;
    if (kind == HalvingDecision::kNone) continue;
    trial.set_outranked(kind == HalvingDecision::kStandBy || kind == HalvingDecision::kStop);
  }
  const Metric metric = MetricNamed(spec.metric());
  const v1::Trial& first = *std::ranges::min_element(
      sweep.trials(),
      [&](const v1::Trial& a, const v1::Trial& b) { return RanksBefore(a, b, metric); });
  sweep.set_best_trial(first.state() == v1::JOB_STATE_SUCCEEDED ? first.number() : 0);
}

std::optional<v1::Sweep> ChangeBetween(const v1::Sweep& before, const v1::Sweep& after) {
  v1::Sweep change;
  for (const v1::Trial& trial : after.trials()) {
    if (IsNews(before.trials(trial.number() - 1), trial)) *change.add_trials() = trial;
  }
  if (change.trials().empty()) return std::nullopt;
  change.set_best_trial(after.best_trial());
  return change;
}

v1::StateChange StateUnderWay(const v1::Job& sweep) {
  const v1::Sweep& standing = sweep.sweep();
  // It stays so between its trials.
  if (sweep.state() == v1::JOB_STATE_RUNNING || FirstIn(standing, v1::JOB_STATE_RUNNING)) {
    return ChangeTo(v1::JOB_STATE_RUNNING);
  }
  if (FirstIn(standing, v1::JOB_STATE_PREPARING)) return ChangeTo(v1::JOB_STATE_PREPARING);
  v1::StateChange change = ChangeTo(v1::JOB_STATE_QUEUED);
  const std::vector<HalvingDecision> decisions = DecideTrials(standing, sweep.spec().sweep());
  const auto next = std::ranges::find(decisions, HalvingDecision::kTrain, &HalvingDecision::kind);
  if (next != decisions.end()) {
    change.set_wait_reason(standing.trials(next - decisions.begin()).wait_reason());
  }
  return change;
}

v1::StateChange FinalState(const v1::Job& sweep) {
  if (sweep.requested_state() == v1::JOB_STATE_CANCELLED) return ChangeTo(v1::JOB_STATE_CANCELLED);
  if (sweep.sweep().best_trial() > 0) return ChangeTo(v1::JOB_STATE_SUCCEEDED);
  const v1::Trial* failed = FirstIn(sweep.sweep(), v1::JOB_STATE_FAILED);
  if (failed == nullptr) return ChangeTo(v1::JOB_STATE_CANCELLED);
  v1::StateChange change = ChangeTo(v1::JOB_STATE_FAILED);
  *change.mutable_error() = failed->error();
  change.mutable_error()->set_message(absl::StrCat("no trial succeeded. Trial ", failed->number(),
                                                   " (", SettingsText(*failed),
                                                   "): ", failed->error().message()));
  return change;
}

}  // namespace traind::server
