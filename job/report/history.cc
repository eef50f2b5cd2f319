#include "job/report/history.h"

#include <charconv>
#include <cmath>
#include <functional>
#include <nlohmann/json.hpp>

#include "job/report/attempts.h"
#include "job/report/layer_deltas.h"

namespace traind::report {
namespace {

using Bucket = Series::Bucket;
using Json = nlohmann::ordered_json;

constexpr int64_t kCurvePoints = 1000;
constexpr int64_t kHeatMapColumns = 200;
constexpr int kCurveDigits = 6;
constexpr int kHeatMapDigits = 4;

// Fewer digits make a smaller page. NaN stays, and is written as null.
double Rounded(double value, int digits) {
  char text[32];
  const auto end = std::to_chars(text, std::end(text), value, std::chars_format::general, digits);
  std::from_chars(text, end.ptr, value);
  return value;
}

Json Column(const Series& series, const std::function<double(const Bucket&)>& figure, int digits) {
  Json values = Json::array();
  for (const Bucket& bucket : series.buckets()) values.push_back(Rounded(figure(bucket), digits));
  return values;
}

// The extremes keep a spike of one step in sight, however many steps share its bucket.
Json Curve(const Series& series) {
  Json curve = {{"stride", series.stride()}, {"mean", Column(series, &Bucket::mean, kCurveDigits)}};
  if (series.stride() > 1) {
    curve["low"] = Column(series, &Bucket::low, kCurveDigits);
    curve["high"] = Column(series, &Bucket::high, kCurveDigits);
  }
  return curve;
}

// `before` is NaN where step 0 has no value.
Json Evaluations(double before, const Series& series) {
  Json points = Json::array();
  if (std::isfinite(before)) {
    points.push_back({{"step", 0}, {"value", Rounded(before, kCurveDigits)}});
  }
  for (const Bucket& bucket : series.buckets()) {
    if (bucket.count == 0) continue;
    points.push_back({{"step", bucket.last_step}, {"value", Rounded(bucket.last, kCurveDigits)}});
  }
  return points;
}

}  // namespace

History::History(const v1::Job& job)
    : job_(job),
      steps_(job.last_step().step()),
      loss_(steps_, kCurvePoints),
      eval_loss_(loss_),
      token_accuracy_(loss_),
      grad_norm_(loss_),
      learning_rate_(loss_),
      tokens_per_second_(loss_),
      scores_(ScoresAfter(job)) {
  const Series row(steps_, kHeatMapColumns);
  for (const v1::AdaptedModule& module : job.preparation().modules()) {
    if (!layers_.contains(module.layer())) layers_.emplace(module.layer(), Layer{row, row});
  }
}

void History::Add(const v1::Event& event) {
  const v1::Step& step = event.step();
  if (!IsStandingStep(event, job_)) return;
  if (event.attempt() > job_.attempts_size() || step.step() > steps_) return;
  loss_.Add(step.step(), step.loss());
  if (step.has_eval_loss()) eval_loss_.Add(step.step(), step.eval_loss());
  FollowScores(job_, step, scores_);
  if (step.has_token_accuracy()) token_accuracy_.Add(step.step(), step.token_accuracy());
  grad_norm_.Add(step.step(), step.grad_norm());
  learning_rate_.Add(step.step(), step.learning_rate());
  tokens_per_second_.Add(step.step(), static_cast<double>(step.tokens()) / step.step_seconds());
  for (const auto& [figure, value] : ListRewards(step.rewards())) {
    SeriesOf(figure).training.Add(step.step(), value);
  }
  for (const auto& [figure, value] : ListRewards(step.eval_rewards())) {
    SeriesOf(figure).evaluation.Add(step.step(), value);
  }
  if (step.step() == 1) first_loss_ = step.loss();
  tokens_ += step.tokens();
  seconds_ += step.step_seconds();
  AddDeltas(step);
}

History::RewardSeries& History::SeriesOf(const RewardFigure& figure) {
  if (!rewards_.contains(&figure)) {
    const Series empty(steps_, kCurvePoints);
    rewards_.emplace(&figure, RewardSeries{empty, empty});
  }
  return rewards_.at(&figure);
}

Json History::RewardsJson() const {
  Json before = Json::object(), rewards = Json::array();
  AddRewards("", ScoresBefore(job_).value_or(Scores()).rewards, before);
  for (const auto& [figure, series] : rewards_) {
    rewards.push_back(
        {{"name", figure->name},
         {"label", figure->label},
         {"curve", Curve(series.training)},
         {"evaluations", Evaluations(before.value(figure->name, double{NAN}), series.evaluation)}});
  }
  return rewards;
}

void History::AddDeltas(const v1::Step& step) {
  for (const LayerDelta& moved : ByLayer(step.deltas(), job_.preparation())) {
    Layer& layer = layers_.at(moved.layer);
    layer.delta.Add(step.step(), moved.delta);
    layer.ratio.Add(step.step(), moved.ratio);
  }
  if (step.step() != steps_) return;
  last_ratios_.assign(step.deltas().adapter_ratio().begin(), step.deltas().adapter_ratio().end());
}

Json History::ToJson() const {
  Json layers = Json::array();
  for (const auto& [number, layer] : layers_) {
    layers.push_back({{"layer", number},
                      {"stride", layer.delta.stride()},
                      {"delta", Column(layer.delta, &Bucket::mean, kHeatMapDigits)},
                      {"ratio", Column(layer.ratio, &Bucket::mean, kHeatMapDigits)}});
  }
  Json last_ratios = Json::array();
  for (const float ratio : last_ratios_) last_ratios.push_back(Rounded(ratio, kHeatMapDigits));
  const std::optional<Scores> before = ScoresBefore(job_);
  return {{"steps", steps_},
          {"tokens", tokens_},
          {"step_seconds", seconds_},
          {"first_loss", first_loss_},
          {"loss", Curve(loss_)},
          {"eval_loss", Evaluations(before ? before->loss : NAN, eval_loss_)},
          {"rewards", RewardsJson()},
          {"token_accuracy", Curve(token_accuracy_)},
          {"grad_norm", Curve(grad_norm_)},
          {"learning_rate", Curve(learning_rate_)},
          {"tokens_per_second", Curve(tokens_per_second_)},
          {"layers", layers},
          {"last_ratios", last_ratios}};
}

}  // namespace traind::report
