#include "job/report/findings.h"

#include <nlohmann/json.hpp>
#include <ranges>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "job/report/rewards.h"

namespace traind {
namespace {

std::string DescribeOutcome(const v1::RunOutcome& outcome, int64_t last_step) {
  if (!outcome.stopped_early() && outcome.exported_step() == last_step) return "";
  return absl::StrCat(
      outcome.stopped_early() ? absl::StrCat("stopped early, after step ", last_step, "; ") : "",
      "the adapter is that of step ", outcome.exported_step(),
      outcome.has_eval_loss() ? absl::StrFormat(", with evaluation loss %.4f", outcome.eval_loss())
                              : "",
      outcome.has_eval_rewards() ? ", " : "", RewardsText(outcome.eval_rewards()));
}

std::string DescribeBaseline(const v1::Evaluation& baseline) {
  if (baseline.has_rewards()) {
    return absl::StrFormat("before step 1: evaluation loss %.4f, %s", baseline.loss(),
                           RewardsText(baseline.rewards()));
  }
  return absl::StrFormat("before step 1: evaluation loss %.4f, token accuracy %.1f%%%s",
                         baseline.loss(), 100 * baseline.token_accuracy(),
                         baseline.has_exact_match()
                             ? absl::StrFormat(", exact match %.1f%%", 100 * baseline.exact_match())
                             : "");
}

// Jobs of earlier releases measured only the weights.
std::string DescribeMerge(const v1::MergeOutcome& merge) {
  return absl::StrCat(
      "merged into the ", merge.base(), " base as ", merge.dtype(),
      merge.has_effect_lost()
          ? absl::StrFormat("; it keeps %.1f%% of the adapter's effect",
                            100 * (1 - merge.effect_lost()))
          : absl::StrFormat("; rounding lost %.2f%% of the update", 100 * merge.update_lost()));
}

}  // namespace

std::string Describe(const v1::Finding& finding) {
  switch (finding.kind_case()) {
    case v1::Finding::kGuard:
      return absl::StrCat("guard ", finding.guard().name(), ": ", finding.guard().message());
    case v1::Finding::kBaseline:
      return DescribeBaseline(finding.baseline());
    case v1::Finding::kOutcome:
      return DescribeOutcome(finding.outcome(), finding.step());
    case v1::Finding::kMerge:
      return DescribeMerge(finding.merge());
    case v1::Finding::kGguf:
      return DescribeMerge(finding.gguf());
    default:
      return "";
  }
}

const v1::Finding& LastFinding(const v1::Job& job, v1::Finding::KindCase kind) {
  for (const v1::Finding& finding : job.findings() | std::views::reverse) {
    if (finding.kind_case() == kind) return finding;
  }
  return v1::Finding::default_instance();
}

std::vector<Sample> SamplesOf(const v1::Job& job) {
  std::vector<Sample> samples;
  for (const std::string& prompt : job.spec().train().sample_prompts()) samples.push_back({prompt});
  for (const v1::Finding& finding : job.findings()) {
    const int index = finding.sample().prompt();
    if (!finding.has_sample() || index < 0 || index >= std::ssize(samples)) continue;
    (finding.step() == 0 ? samples[index].before : samples[index].after) = finding.sample();
  }
  return samples;
}

std::vector<v1::Prediction> WrongRowsOf(const v1::Job& job) {
  std::vector<v1::Prediction> rows;
  for (const v1::Finding& finding : job.findings()) {
    if (finding.has_wrong_row()) rows.push_back(finding.wrong_row());
  }
  return rows;
}

nlohmann::ordered_json SamplesJson(const v1::Job& job) {
  using Json = nlohmann::ordered_json;
  const auto answer = [](const std::optional<v1::SampleAnswer>& sample) {
    return sample ? Json{{"text", sample->text()}, {"finished", sample->finished()}} : Json();
  };
  Json samples = Json::array();
  for (const Sample& sample : SamplesOf(job)) {
    samples.push_back({{"prompt", sample.prompt},
                       {"before", answer(sample.before)},
                       {"after", answer(sample.after)}});
  }
  return samples;
}

nlohmann::ordered_json WrongRowsJson(const v1::Job& job) {
  auto rows = nlohmann::ordered_json::array();
  for (const v1::Prediction& row : WrongRowsOf(job)) {
    rows.push_back({{"prompt", row.prompt()},
                    {"expected", row.expected()},
                    {"predicted", row.predicted()},
                    {"cut_off", row.cut_off()}});
  }
  return rows;
}

}  // namespace traind
