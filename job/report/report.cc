#include "job/report/report.h"

#include <nlohmann/json.hpp>

#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "common/rpc/message_json.h"
#include "common/sha256.h"
#include "job/report/findings.h"
#include "job/report/rewards.h"

namespace traind::report {
namespace {

using Json = nlohmann::ordered_json;

constexpr int kFormatVersion = 1;
constexpr int kAttemptsShown = 20;

constexpr char kFrame[] =
#include "frame.html.inc"
    ;
constexpr char kStyle[] =
#include "style.css.inc"
    ;
// clang-format off: each file uses those before it.
constexpr char kScript[] =
#include "elements.js.inc"
#include "format.js.inc"
#include "plot.js.inc"
#include "curves.js.inc"
#include "heat_map.js.inc"
#include "tables.js.inc"
#include "findings.js.inc"
#include "evaluation.js.inc"
#include "before_and_after.js.inc"
#include "comparison.js.inc"
#include "page.js.inc"
    ;
// clang-format on

// Leaves out what the page does not show, and what grows as a job runs.
v1::Job Abridged(v1::Job job) {
  job.clear_checkpoints();
  job.clear_inputs();
  google::protobuf::erase_if(*job.mutable_findings(), [](const v1::Finding& finding) {
    return finding.has_sample() || finding.has_wrong_row();
  });
  auto& attempts = *job.mutable_attempts();
  if (attempts.size() > kAttemptsShown)
    attempts.DeleteSubrange(0, attempts.size() - kAttemptsShown);
  for (int index = 0; index + 1 < attempts.size(); ++index) {
    for (v1::RankPlan& rank : *attempts[index].mutable_plan()->mutable_ranks()) rank.Clear();
  }
  return job;
}

Json ScoresJson(const std::optional<Scores>& scores) {
  if (!scores) return nullptr;
  Json json = {{"step", scores->step}, {"loss", scores->loss}};
  if (scores->exact_match) json["exact_match"] = *scores->exact_match;
  if (scores->token_accuracy) json["token_accuracy"] = *scores->token_accuracy;
  AddRewards("", scores->rewards, json);
  return json;
}

// With no "<" in it, no name or message can end the element that holds it.
std::string Data(const Json& parts) {
  Json data = {{"format_version", kFormatVersion}};
  data.update(parts);
  return absl::StrReplaceAll(
      data.dump(-1, ' ', /*ensure_ascii=*/true, Json::error_handler_t::replace),
      {{"<", "\\u003c"}});
}

// By which the page's security policy lets this script run, and no other.
std::string ScriptHash() {
  std::string digest;
  return absl::HexStringToBytes(Sha256().Add(kScript).Finish(), &digest)
             ? absl::StrCat("sha256-", absl::Base64Escape(digest))
             : "none";
}

}  // namespace

std::string Page(const v1::Job& job, const History& history) {
  return PageOf({{"job", MessageJson(Abridged(job))},
                 {"before_and_after", BeforeAndAfterJson(job, history.scores())},
                 {"history", history.ToJson()}});
}

Json BeforeAndAfterJson(const v1::Job& job, const std::optional<Scores>& after) {
  return {{"rows", job.preparation().eval().rows()},
          {"before", ScoresJson(ScoresBefore(job))},
          {"after", ScoresJson(after)},
          {"exported", LastFinding(job, v1::Finding::kOutcome).has_outcome()},
          {"samples", SamplesJson(job)},
          {"wrong_rows", WrongRowsJson(job)}};
}

std::string PageOf(const Json& data) {
  return absl::StrReplaceAll(kFrame, {{"{{script_hash}}", ScriptHash()},
                                      {"{{style}}", kStyle},
                                      {"{{data}}", Data(data)},
                                      {"{{script}}", kScript}});
}

}  // namespace traind::report
