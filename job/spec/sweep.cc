#include "job/spec/sweep.h"

#include <algorithm>
#include <set>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "common/printable.h"
#include "common/random.h"
#include "google/protobuf/util/json_util.h"
#include "job/spec/objective_keys.h"

namespace traind {
namespace {

using google::protobuf::Value;
// An index into each axis's values.
using Point = std::vector<int>;

constexpr int kMaxAxes = 16;

// False where the value is not of the key's type.
bool Assign(const JobKey& key, const Value& value, v1::JobSpec& spec) {
  std::string json;
  v1::JobSpec patch;
  if (value.has_null_value() || !google::protobuf::util::MessageToJsonString(value, &json).ok()) {
    return false;
  }
  json = absl::StrCat("{\"", key.section->name(), "\":{\"", key.field->name(), "\":", json, "}}");
  if (!google::protobuf::util::JsonStringToMessage(json, &patch).ok()) return false;
  key.Clear(spec);
  spec.MergeFrom(patch);
  return true;
}

std::string TextOf(const Value& value) {
  if (value.has_string_value()) return value.string_value();
  if (value.has_bool_value()) return value.bool_value() ? "true" : "false";
  if (!value.has_list_value()) return absl::StrCat(value.number_value());
  return absl::StrJoin(value.list_value().values(), ",",
                       [](std::string* out, const Value& item) { out->append(TextOf(item)); });
}

double GridSize(const v1::SweepSpec& sweep) {
  double size = 1;
  for (const v1::SweepAxis& axis : sweep.axes()) size *= axis.values_size();
  return size;
}

std::set<Point> Grid(const v1::SweepSpec& sweep) {
  std::set<Point> points;
  for (int index = 0; index < GridSize(sweep); ++index) {
    Point point;
    for (int rest = index; const v1::SweepAxis& axis : sweep.axes()) {
      point.push_back(rest % axis.values_size());
      rest /= axis.values_size();
    }
    points.insert(std::move(point));
  }
  return points;
}

std::set<Point> Sample(const v1::SweepSpec& sweep) {
  std::set<Point> points;
  for (uint64_t draws = 0; std::ssize(points) < sweep.sample();) {
    Point point;
    for (const v1::SweepAxis& axis : sweep.axes()) {
      point.push_back(static_cast<int>(Mix(Mix(sweep.seed(), 0), draws++) % axis.values_size()));
    }
    points.insert(std::move(point));
  }
  return points;
}

std::string ProblemOf(const v1::SweepAxis& axis) {
  const JobKey* key = FindJobKey(axis.key());
  if (key == nullptr) return "is not a job key, such as train.learning_rate";
  if (key->section == nullptr || key->setting.sweep() <= v1::Setting::SWEEP_EFFECT_FORBIDDEN) {
    return "cannot be swept, since trials share their files, resources and evaluation; submit a "
           "job for each value, and use `trainctl compare`";
  }
  if (axis.values().empty() || axis.values_size() > MaxTrials()) {
    return absl::StrCat("must have 1 to ", MaxTrials(), " values");
  }
  std::set<std::string> seen;
  for (const Value& value : axis.values()) {
    v1::JobSpec spec;
    const std::string text = Printable(TextOf(value).substr(0, 80));
    if (!Assign(*key, value, spec)) return absl::StrCat("cannot take the value ", text);
    if (!seen.insert(spec.SerializeAsString()).second) {
      return absl::StrCat("has the value ", text, " twice; keep one of them");
    }
  }
  return "";
}

std::vector<SpecProblem> CheckSection(const v1::JobSpec& spec) {
  const v1::SweepSpec& sweep = spec.sweep();
  std::vector<SpecProblem> problems;
  const auto require = [&](bool holds, const std::string& field, const std::string& message) {
    if (!holds) problems.push_back({field, message});
  };
  require(
      !sweep.axes().empty() && sweep.axes_size() <= kMaxAxes, "sweep",
      absl::StrCat("must have 1 to ", kMaxAxes, " job keys with lists, as in `lora.r: [8, 32]`"));
  std::set<std::string> keys;
  for (const v1::SweepAxis& axis : sweep.axes()) {
    const std::string field = "sweep." + Printable(axis.key().substr(0, 80));
    const std::string problem = ProblemOf(axis);
    require(problem.empty(), field, problem);
    require(keys.insert(axis.key()).second, field, "is a duplicate; keep one of them");
  }
  require(sweep.has_sample() || GridSize(sweep) <= MaxTrials(), "sweep",
          absl::StrCat("has ", GridSize(sweep), " combinations, and the limit is ", MaxTrials(),
                       "; shorten its lists, or draw some with sweep.sample"));
  return problems;
}

std::set<Point> PointsOf(const v1::SweepSpec& sweep) {
  return sweep.has_sample() && sweep.sample() < GridSize(sweep) ? Sample(sweep) : Grid(sweep);
}

TrialSpec TrialAt(const v1::JobSpec& spec, const Point& point) {
  TrialSpec trial{.spec = spec};
  trial.spec.clear_sweep();
  for (size_t index = 0; const v1::SweepAxis& axis : spec.sweep().axes()) {
    const Value& value = axis.values(point[index++]);
    Assign(KeyNamed(axis.key()), value, trial.spec);
    trial.settings.emplace_back(axis.key(), TextOf(value));
  }
  return trial;
}

// A term of the objective changes the loss's scale, so its lowest value would say nothing.
std::vector<SpecProblem> CheckLossesCompare(const v1::JobSpec& spec) {
  if (WithDefaults(spec).sweep().metric() != "loss") return {};
  const char* cure =
      HasEvaluation(spec) ? "set sweep.metric: reward_accuracy"
      : spec.sweep().has_metric()
          ? "set sweep.metric: reward_accuracy, and data.eval or data.eval_fraction"
          : "set data.eval or data.eval_fraction, and the trials are ranked by reward accuracy";
  for (const v1::SweepAxis& axis : spec.sweep().axes()) {
    if (!IsObjectiveKey(axis.key()) || axis.values_size() < 2) continue;
    return {{"sweep." + axis.key(),
             absl::StrCat("changes the scale of the loss, so the loss cannot rank the trials; ",
                          cure)}};
  }
  return {};
}

}  // namespace

std::vector<SpecProblem> CheckSweep(const v1::JobSpec& spec) {
  std::vector<SpecProblem> problems = CheckSection(spec);
  if (!problems.empty()) return problems;
  for (const Point& point : PointsOf(spec.sweep())) {
    const TrialSpec trial = TrialAt(spec, point);
    problems = CheckSpec(trial.spec);
    for (SpecProblem& problem : problems) {
      const auto is_swept = [&](const auto& setting) { return setting.first == problem.field; };
      if (std::ranges::any_of(trial.settings, is_swept)) problem.field.insert(0, "sweep.");
    }
    if (!problems.empty()) return problems;
  }
  return CheckLossesCompare(spec);
}

std::vector<TrialSpec> ExpandSweep(const v1::JobSpec& spec) {
  std::vector<TrialSpec> trials;
  for (const Point& point : PointsOf(spec.sweep())) trials.push_back(TrialAt(spec, point));
  return trials;
}

}  // namespace traind
