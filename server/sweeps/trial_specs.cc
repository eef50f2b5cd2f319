#include "server/sweeps/trial_specs.h"

#include <google/protobuf/text_format.h>

#include "job/spec/sweep.h"

namespace traind::server {
namespace {

// Of the keys that have at least this effect.
std::string TextOf(v1::JobSpec spec, v1::Setting::SweepEffect least) {
  for (const JobKey& key : JobKeys()) {
    if (key.setting.sweep() < least) key.Clear(spec);
  }
  // Unlike the wire format, the text format has a map's entries in order.
  std::string text;
  return google::protobuf::TextFormat::PrintToString(spec, &text) ? text : spec.SerializeAsString();
}

}  // namespace

std::vector<PlannedTrial> PlanTrials(const v1::JobSpec& sweep) {
  std::vector<PlannedTrial> plans;
  for (const TrialSpec& trial : ExpandSweep(sweep)) {
    PlannedTrial& plan = plans.emplace_back(PlannedTrial{.spec = WithDefaults(trial.spec)});
    // The sweep delivers the results of all. The defaults come first, since one goes by the URI.
    plan.spec.mutable_output()->clear_uri();
    plan.spec.mutable_output()->clear_dir();
    plan.trial.set_number(static_cast<int>(plans.size()));
    plan.trial.mutable_settings()->insert(trial.settings.begin(), trial.settings.end());
  }
  return plans;
}

std::string DataKey(const v1::JobSpec& trial) {
  return TextOf(trial, v1::Setting::SWEEP_EFFECT_TOKENS);
}

std::string ShapeKey(const v1::JobSpec& trial) {
  return TextOf(trial, v1::Setting::SWEEP_EFFECT_PLAN);
}

}  // namespace traind::server
