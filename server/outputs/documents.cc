#include "server/outputs/documents.h"

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>
#include <set>

#include "absl/strings/str_format.h"
#include "common/rpc/message_json.h"
#include "common/rpc/timestamp.h"
#include "job/report/findings.h"
#include "job/report/rewards.h"
#include "job/scoring/documents.h"

namespace traind::server {
namespace {

using Json = nlohmann::ordered_json;

constexpr int kSummaryVersion = 1;

double Seconds(const google::protobuf::Timestamp& time) {
  return static_cast<double>(absl::ToUnixMicros(FromTimestamp(time))) / 1e6;
}

Json Optional(std::optional<double> value) { return value ? Json(*value) : Json(); }

std::string Number(float value) {
  return std::isfinite(value) ? absl::StrFormat("%.9g", value) : "null";
}

void AddPreparation(const v1::Preparation& prepared, Json& summary) {
  summary["model"] = {{"type", prepared.model_type()},
                      {"layers", prepared.model_layers()},
                      {"parameters", prepared.model_parameters()},
                      {"adapter_parameters", prepared.adapter_parameters()}};
  for (const v1::NamedToken& token : prepared.trainable_tokens()) {
    summary["model"]["trainable_tokens"].push_back({{"id", token.id()}, {"text", token.text()}});
  }
  summary["data"]["train"] = MessageJson(prepared.train());
  if (prepared.has_eval()) summary["data"]["eval"] = MessageJson(prepared.eval());
}

void AddScores(const std::string& prefix, const std::optional<Scores>& scores, Json& training) {
  training[prefix + "eval_loss"] = scores ? Json(scores->loss) : Json();
  training[prefix + "eval_token_accuracy"] = scores ? Optional(scores->token_accuracy) : Json();
  training[prefix + "eval_exact_match"] = scores ? Optional(scores->exact_match) : Json();
  if (scores) AddRewards(prefix + "eval_", scores->rewards, training);
}

Json Training(const v1::Job& job, const StepTotals& totals) {
  const v1::Finding& end = LastFinding(job, v1::Finding::kOutcome);
  Json training = {
      {"steps", job.last_step().step()},
      {"total_steps", job.preparation().total_steps()},
      {"tokens", totals.tokens},
      {"step_seconds", totals.seconds},
      {"tokens_per_second",
       totals.seconds > 0 ? Json(static_cast<double>(totals.tokens) / totals.seconds) : Json()},
      {"first_loss", Optional(totals.first_loss)},
      {"last_loss", job.has_last_step() ? Json(job.last_step().loss()) : Json()}};
  AddRewards("last_", job.last_step().rewards(), training);
  AddScores("", totals.last_scores, training);
  AddScores("initial_", ScoresBefore(job), training);
  training["stopped_early"] = end.outcome().stopped_early();
  training["exported_step"] = end.has_outcome() ? Json(end.outcome().exported_step()) : Json();
  AddScores("exported_", totals.exported_scores, training);
  return training;
}

Json Alarms(const v1::Job& job) {
  Json alarms = Json::array();
  for (const v1::Finding& finding : job.findings()) {
    if (!finding.has_guard()) continue;
    alarms.push_back({{"step", finding.step()}});
    alarms.back().update(MessageJson(finding.guard()));
  }
  return alarms;
}

Json Attempts(const v1::Job& job) {
  Json attempts = Json::array();
  for (const v1::Attempt& attempt : job.attempts()) {
    Json workers = Json::array();
    for (const v1::RankPlan& rank : attempt.plan().ranks()) workers.push_back(rank.worker());
    attempts.push_back(
        {{"number", attempt.number()},
         {"ranks", attempt.plan().ranks_size()},
         {"first_step", attempt.first_step()},
         {"start_time", Seconds(attempt.start_time())},
         {"workers", workers},
         {"warm", attempt.warm()},
         {"interruption",
          attempt.has_interruption() ? MessageJson(attempt.interruption()) : Json()}});
  }
  return attempts;
}

Json Ranks(const v1::Job& job) {
  Json ranks = Json::array();
  for (const v1::RankSummary& rank : job.ranks()) {
    Json entry = MessageJson(rank);
    if (!job.profile()) entry.erase("profile");
    const auto usage = std::ranges::find(job.usage(), rank.rank(), &v1::RankUsage::rank);
    if (usage != job.usage().end()) entry["wait_seconds"] = usage->wait_seconds();
    ranks.push_back(entry);
  }
  return ranks;
}

std::set<std::string> Fallbacks(const v1::Job& job) {
  std::set<std::string> names;
  for (const v1::RankSummary& rank : job.ranks()) {
    names.insert(rank.fallbacks().begin(), rank.fallbacks().end());
  }
  return names;
}

// The slowest rank sets the pace of a gather.
Json Transport(const v1::Job& job) {
  const auto slowest =
      std::ranges::min_element(job.ranks(), {}, &v1::RankSummary::transport_bytes_per_second);
  if (slowest == job.ranks().end()) return nullptr;
  return {{"name", slowest->transport()},
          {"bytes_per_second", slowest->transport_bytes_per_second()}};
}

}  // namespace

void StepTotals::Add(const v1::Step& step) {
  tokens += step.tokens();
  seconds += step.step_seconds();
  if (!first_loss) first_loss = step.loss();
  if (step.has_eval_loss()) last_scores = ScoresOf(step);
}

std::string MetricsLine(const v1::Step& step) {
  Json line = {{"step", step.step()},           {"epoch", step.epoch()},
               {"time", Seconds(step.time())},  {"loss", step.loss()},
               {"grad_norm", step.grad_norm()}, {"learning_rate", step.learning_rate()},
               {"tokens", step.tokens()},       {"step_seconds", step.step_seconds()}};
  if (step.has_computed_tokens()) line["computed_tokens"] = step.computed_tokens();
  if (step.has_eval_loss()) line["eval_loss"] = step.eval_loss();
  if (step.has_token_accuracy()) line["token_accuracy"] = step.token_accuracy();
  if (step.has_eval_token_accuracy()) line["eval_token_accuracy"] = step.eval_token_accuracy();
  if (step.has_eval_exact_match()) line["eval_exact_match"] = step.eval_exact_match();
  AddRewards("", step.rewards(), line);
  AddRewards("eval_", step.eval_rewards(), line);
  return line.dump() + "\n";
}

std::string DeltaLines(const v1::Step& step, const v1::Preparation& preparation) {
  const v1::Deltas& deltas = step.deltas();
  const int count =
      std::min({preparation.modules_size(), deltas.a_delta_size(), deltas.b_delta_size(),
                deltas.adapter_norm_size(), deltas.adapter_ratio_size()});
  std::string lines;
  for (int index = 0; index < count; ++index) {
    const v1::AdaptedModule& module = preparation.modules(index);
    absl::StrAppendFormat(&lines,
                          R"({"step":%d,"layer":%d,"module":%s,"a_delta":%s,"b_delta":%s,)"
                          R"("adapter_norm":%s,"adapter_ratio":%s})"
                          "\n",
                          step.step(), module.layer(), Json(module.module()).dump(),
                          Number(deltas.a_delta(index)), Number(deltas.b_delta(index)),
                          Number(deltas.adapter_norm(index)), Number(deltas.adapter_ratio(index)));
  }
  return lines;
}

std::string Summary(const v1::Job& job, const StepTotals& totals) {
  const Json whole = MessageJson(job);
  Json summary = {{"format_version", kSummaryVersion},
                  {"id", job.id()},
                  {"state", whole["state"]},
                  {"error", job.has_error() ? MessageJson(job.error()) : Json()},
                  {"create_time", Seconds(job.create_time())},
                  {"end_time", Seconds(job.end_time())},
                  {"job", MessageJson(job.spec())},
                  {"inputs", MessageJson(job.inputs())},
                  {"model", nullptr},
                  {"data", nullptr}};
  if (job.has_preparation()) AddPreparation(job.preparation(), summary);
  summary["training"] = job.spec().has_evaluation() ? Json() : Training(job, totals);
  if (job.spec().has_evaluation()) summary["evaluation"] = scoring::ResultJson(job.evaluation());
  summary["checks"] = whole["checks"];
  summary["warnings"] = whole["warnings"];
  summary["guards"] = Alarms(job);
  summary["samples"] = SamplesJson(job);
  summary["wrong_rows"] = WrongRowsJson(job);
  const v1::Finding& merge = LastFinding(job, v1::Finding::kMerge);
  summary["merge"] = merge.has_merge() ? MessageJson(merge.merge()) : Json();
  const v1::Finding& gguf = LastFinding(job, v1::Finding::kGguf);
  summary["gguf"] = gguf.has_gguf() ? MessageJson(gguf.gguf()) : Json();
  summary["fallbacks"] = Fallbacks(job);
  summary["attempts"] = Attempts(job);
  summary["plan"] = job.attempts().empty() ? Json() : MessageJson(job.attempts().rbegin()->plan());
  summary["transport"] = Transport(job);
  summary["ranks"] = Ranks(job);
  return summary.dump(2) + "\n";
}

}  // namespace traind::server
