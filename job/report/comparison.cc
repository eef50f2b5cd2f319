#include "job/report/comparison.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <nlohmann/json.hpp>
#include <set>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "common/rpc/message_json.h"
#include "job/report/attempts.h"
#include "job/report/report.h"
#include "job/report/trials.h"

namespace traind::report {
namespace {

using Json = nlohmann::ordered_json;
using Settings = std::map<std::string, std::string>;

constexpr int64_t kComparedPoints = 200;
constexpr size_t kHashDigits = 8;

std::vector<Point> PointsOf(const Series& series, double (*figure)(const Series::Bucket&)) {
  std::vector<Point> points;
  for (const Series::Bucket& bucket : series.buckets()) {
    if (bucket.count > 0) points.push_back({bucket.last_step, figure(bucket)});
  }
  return points;
}

// NaN where the scores lack it.
double FigureOf(const Scores& scores, Metric metric) {
  v1::Trial trial;
  SetScores(scores, trial);
  const Merit merit = MeritOf(trial, metric);
  return metric == Metric::kLoss ? merit.loss : merit.share;
}

std::string TextOf(const Json& value) {
  if (value.is_string()) return value.get<std::string>();
  if (value.is_number_float()) return absl::StrCat(value.get<double>());
  if (!value.is_array()) return value.dump();
  std::vector<std::string> items;
  for (const Json& item : value) items.push_back(TextOf(item));
  return absl::StrJoin(items, ",");
}

void Flatten(const Json& object, const std::string& prefix, Settings& settings) {
  for (const auto& [key, value] : object.items()) {
    if (value.is_object()) {
      Flatten(value, prefix + key + ".", settings);
    } else if (!value.empty()) {
      settings[prefix + key] = TextOf(value);
    }
  }
}

// A file counts by its contents too, since one may be edited between two jobs.
Settings SettingsOf(const v1::Job& job) {
  Json spec = MessageJson(job.spec());
  spec.erase("output");
  Settings settings;
  Flatten(spec, "", settings);
  const Json inputs = MessageJson(job.inputs());
  for (const auto& [name, given] : inputs.items()) {
    std::vector<std::string> hashes;
    for (const Json& file : given.is_array() ? given : Json::array({given})) {
      hashes.push_back(file["sha256"].get<std::string>().substr(0, kHashDigits));
    }
    if (!hashes.empty()) settings["inputs." + name] = absl::StrJoin(hashes, ",");
  }
  return settings;
}

Json CurveJson(const std::vector<Point>& points) {
  Json curve = Json::array();
  for (const Point& point : points) {
    curve.push_back({{"step", point.step}, {"value", Widen(static_cast<float>(point.value))}});
  }
  return curve;
}

}  // namespace

Run::Run(v1::Job job, v1::Trial standing)
    : job_(std::move(job)),
      standing_(std::move(standing)),
      loss_(job_.last_step().step(), kComparedPoints),
      evaluations_{
          {Metric::kLoss, loss_}, {Metric::kExactMatch, loss_}, {Metric::kRewardAccuracy, loss_}},
      scores_(ScoresAfter(job_)) {
  standing_.set_job_id(job_.id());
  FollowJob(job_, standing_);
  if (const v1::EvaluationResult& result = job_.evaluation(); result.has_scores()) {
    SetScores(ScoresOf(result.teacher_forced()), standing_);
    standing_.set_eval_exact_match(result.scores().exact_match());
  }
}

void Run::Add(const v1::Event& event) {
  const v1::Step& step = event.step();
  if (!IsStandingStep(event, job_)) return;
  if (event.attempt() > job_.attempts_size() || step.step() > job_.last_step().step()) return;
  loss_.Add(step.step(), step.loss());
  const std::optional<Scores> scores = ScoresOf(step);
  if (!scores) return;
  for (auto& [metric, series] : evaluations_) series.Add(step.step(), FigureOf(*scores, metric));
  FollowScores(job_, step, scores_);
  if (scores_) SetScores(*scores_, standing_);
}

std::vector<Point> Run::loss() const {
  return PointsOf(loss_, [](const Series::Bucket& bucket) { return bucket.mean(); });
}

std::vector<Point> Run::evaluations(Metric metric) const {
  std::vector<Point> points =
      PointsOf(evaluations_.at(metric), [](const Series::Bucket& bucket) { return bucket.last; });
  const std::optional<Scores> start = ScoresBefore(job_);
  const double first = start ? FigureOf(*start, metric) : NAN;
  if (std::isfinite(first)) points.insert(points.begin(), {0, first});
  return points;
}

void FindDifferences(std::vector<Run>& runs) {
  std::vector<Settings> settings;
  std::map<std::pair<std::string, std::string>, size_t> holders;
  for (const Run& run : runs) {
    for (const auto& setting : settings.emplace_back(SettingsOf(run.job()))) ++holders[setting];
  }
  for (size_t index = 0; index < runs.size(); ++index) {
    std::erase_if(settings[index], [&](const auto& own) { return holders[own] == runs.size(); });
    auto& shown = *runs[index].standing().mutable_settings();
    shown.clear();
    shown.insert(settings[index].begin(), settings[index].end());
  }
}

void Rank(std::vector<Run>& runs, Metric metric) {
  std::ranges::stable_sort(runs, [&](const Run& a, const Run& b) {
    return RanksBefore(a.standing(), b.standing(), metric);
  });
}

Json ComparisonJson(const std::vector<Run>& runs, Metric metric) {
  std::set<std::string> keys;
  Json jobs = Json::array();
  for (const Run& run : runs) {
    for (const auto& [key, value] : run.standing().settings()) keys.insert(key);
    Json entry = {
        {"rank", jobs.size() + 1}, {"id", run.job().id()}, {"name", run.job().spec().name()}};
    entry.update(MessageJson(run.standing()));
    entry.erase("job_id");
    if (run.standing().number() == 0) entry.erase("number");
    entry["curves"] = {{"loss", CurveJson(run.loss())},
                       {"eval_loss", CurveJson(run.evaluations(Metric::kLoss))},
                       {"eval_exact_match", CurveJson(run.evaluations(Metric::kExactMatch))}};
    if (const std::vector<Point> points = run.evaluations(Metric::kRewardAccuracy);
        !points.empty()) {
      entry["curves"]["eval_reward_accuracy"] = CurveJson(points);
    }
    jobs.push_back(std::move(entry));
  }
  return {{"metric", NameOf(metric)}, {"keys", keys}, {"jobs", jobs}};
}

std::string ComparisonPage(const std::vector<Run>& runs, Metric metric, const v1::Job* sweep) {
  Json data = {{"comparison", ComparisonJson(runs, metric)}};
  if (sweep != nullptr) {
    Json& job = data["job"] = MessageJson(*sweep);
    job.erase("inputs");
    job["sweep"].erase("trials");
    job["spec"]["sweep"].erase("axes");
    if (!runs.empty() && runs.front().job().state() == v1::JOB_STATE_SUCCEEDED) {
      data["before_and_after"] = BeforeAndAfterJson(runs.front().job(), runs.front().scores());
    }
  }
  return PageOf(data);
}

}  // namespace traind::report
