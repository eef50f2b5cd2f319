#include "client/views/job_report.h"

#include <algorithm>
#include <map>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "client/terminal/charts.h"
#include "client/views/before_and_after.h"
#include "client/views/evaluation.h"
#include "client/views/sweep.h"
#include "job/report/findings.h"

namespace traind::views {
namespace {

std::string Status(const v1::Job& job, absl::Time now, const Screen& screen) {
  const std::string state =
      absl::StrCat(StateName(job.state(), screen), " after ", Elapsed(job, now));
  if (job.has_end_time() || job.state() == v1::JOB_STATE_PAUSED) return state;
  return absl::StrCat(state, ": ",
                      job.state() == v1::JOB_STATE_QUEUED ? Printable(job.wait_reason())
                                                          : PhaseName(job.progress().phase()));
}

std::string Checks(const v1::Job& job, const Screen& screen) {
  std::vector<std::string> passed, lines;
  for (const v1::Check& check : job.checks()) {
    if (check.outcome() == v1::CHECK_OUTCOME_PASSED) {
      passed.push_back(Printable(check.name()));
    } else {
      lines.push_back(CheckLine(check, screen));
    }
  }
  if (!passed.empty()) {
    lines.push_back(screen.Paint(Style::kGreen, "passed") + " " + absl::StrJoin(passed, ", "));
  }
  return absl::StrJoin(lines, "\n");
}

std::string Checkpoints(const v1::Job& job) {
  std::vector<int64_t> steps;
  for (const v1::Checkpoint& kept : job.checkpoints()) steps.push_back(kept.step().step());
  if (steps.empty()) return "";
  return absl::StrCat(steps.size() == 1 ? "step " : "steps ", absl::StrJoin(steps, ", "));
}

// The latest few, where there was more than one or the only one was cut short.
std::string Attempts(const v1::Job& job) {
  constexpr int kShown = 5;
  if (job.attempts_size() == 1 && !job.attempts(0).has_interruption()) return "";
  std::vector<std::string> lines;
  for (const v1::Attempt& attempt : job.attempts()) {
    if (attempt.number() + kShown <= job.attempts_size()) continue;
    const std::string start =
        job.spec().has_evaluation() ? "" : absl::StrCat(" from step ", attempt.first_step());
    lines.push_back(absl::StrCat(
        attempt.number(), ":", start, " on ", Plural(attempt.plan().ranks_size(), "rank"),
        attempt.warm() ? ", warm" : "", attempt.has_interruption() ? "; " : "",
        Printable(attempt.interruption().message())));
  }
  return absl::StrJoin(lines, "\n");
}

std::string Transport(const v1::Job& job) {
  if (job.ranks_size() < 2) return "";
  const v1::RankSummary& slowest =
      *std::ranges::min_element(job.ranks(), {}, &v1::RankSummary::transport_bytes_per_second);
  const auto rate = static_cast<int64_t>(slowest.transport_bytes_per_second());
  return absl::StrCat(Printable(slowest.transport()),
                      rate > 0 ? absl::StrCat(", measured at ", FormatBytes(rate), "/s") : "");
}

void AddFindings(const v1::Job& job, const Screen& screen, Facts& facts) {
  facts.Add("outcome", Describe(LastFinding(job, v1::Finding::kOutcome)));
  facts.Add("merge", Printable(Describe(LastFinding(job, v1::Finding::kMerge))));
  facts.Add("gguf", Printable(Describe(LastFinding(job, v1::Finding::kGguf))));
  for (const v1::Finding& finding : job.findings()) {
    if (!finding.has_guard()) continue;
    facts.Add("warning", screen.Paint(Style::kYellow, Printable(Describe(finding))));
  }
}

std::string RankTable(const v1::Job& job, const Screen& screen) {
  std::map<int, double> waited;
  for (const v1::RankUsage& usage : job.usage()) waited[usage.rank()] = usage.wait_seconds();
  std::vector<Row> rows;
  for (const v1::RankSummary& rank : job.ranks()) {
    const int64_t peak =
        rank.peak_device_bytes() > 0 ? rank.peak_device_bytes() : rank.peak_host_bytes();
    rows.push_back({absl::StrCat(rank.rank()), FormatBytes(rank.base_bytes()),
                    FormatBytes(rank.planned_bytes()), FormatBytes(peak),
                    FormatSeconds(waited[rank.rank()]), Printable(rank.device())});
  }
  if (rows.empty()) return "";
  return "\n" + Table({">RANK", ">BASE", ">PLANNED", ">PEAK", ">WAITED", "DEVICE"}, rows, screen);
}

struct OpTotal {
  std::string name;
  // Over all ranks and steps.
  double calls = 0;
  double seconds = 0;
  double slowest_rank_seconds = 0;
};

// Longest first.
std::vector<OpTotal> TotalOps(const v1::Job& job) {
  std::vector<OpTotal> ops;
  for (const v1::RankSummary& rank : job.ranks()) {
    for (const v1::OpTime& op : rank.profile()) {
      auto total = std::ranges::find(ops, op.name(), &OpTotal::name);
      if (total == ops.end()) total = ops.insert(total, {.name = op.name()});
      total->calls += op.calls();
      total->seconds += op.seconds();
      total->slowest_rank_seconds = std::max(total->slowest_rank_seconds, op.seconds());
    }
  }
  std::ranges::stable_sort(ops, std::greater(), &OpTotal::seconds);
  return ops;
}

std::string ProfileTable(const v1::Job& job, const Screen& screen) {
  const std::vector<OpTotal> ops = TotalOps(job);
  double all_seconds = 0;
  for (const OpTotal& op : ops) all_seconds += op.seconds;
  if (all_seconds <= 0) return "";
  // The ranks' figures are of the last attempt.
  const int64_t before = job.attempts().empty() ? 0 : job.attempts().rbegin()->first_step() - 1;
  const double steps = std::max<int64_t>(job.last_step().step() - std::max<int64_t>(before, 0), 1);
  const double rank_steps = steps * job.ranks_size();
  std::vector<Row> rows;
  for (const OpTotal& op : ops) {
    const double share = op.seconds / all_seconds;
    rows.push_back({Printable(op.name), absl::StrFormat("%.0f", op.calls / rank_steps),
                    absl::StrFormat("%.2f", 1e3 * op.seconds / rank_steps),
                    absl::StrFormat("%.2f", 1e3 * op.slowest_rank_seconds / steps),
                    absl::StrFormat("%.1f%%", 100 * share),
                    screen.interactive ? terminal::ProgressBar(share, 16, screen) : ""});
  }
  return "\nWhere a step's time goes, as a mean over steps and ranks:\n" +
         Table({"OP", ">CALLS", ">MS", ">SLOWEST RANK", ">SHARE", ""}, rows, screen);
}

}  // namespace

std::string JobReport(const v1::Job& job, absl::Time now, const Screen& screen) {
  if (job.has_sweep()) return SweepReport(job, now, screen);
  Facts facts;
  facts.Add("job", absl::StrCat(Printable(job.id()), " (", Printable(job.spec().name()), ")"));
  facts.Add("trial of", Printable(job.parent_id()));
  facts.Add("state", Status(job, now, screen));
  facts.Add("error", PrintableLines(job.error().message()));
  std::string opening = BeforeAndAfter(job, screen);
  if (!opening.empty())
    opening = absl::StrCat(std::exchange(facts, {}).Draw(screen), opening, "\n");
  const v1::ResourceSpec& resources = job.spec().resources();
  facts.Add("owner", Printable(job.owner()));
  if (resources.priority() != 0) facts.Add("priority", absl::StrCat(resources.priority()));
  facts.Add("labels", Labels(job.spec().labels()));
  facts.Add("selector", Labels(resources.selector()));
  facts.Add("time limit", Printable(resources.max_run_time()));
  if (job.spec().has_evaluation()) {
    facts.Add("model", Printable(job.spec().model().source()));
    AddEvaluation(job, facts);
  } else {
    AddPreparation(job.spec(), job.preparation(), facts);
  }
  if (job.attempts_size() > 0) {
    const v1::Attempt& last = *job.attempts().rbegin();
    facts.Add("layout", Layout(last.plan()));
    if (last.warm()) facts.Add("start", "warm: the base was loaded already");
  }
  facts.Add("transport", Transport(job));
  if (job.has_last_step()) {
    facts.Add("latest", StepLine(job.last_step(), job.preparation().total_steps()));
  }
  facts.Add("attempts", Attempts(job));
  facts.Add("checkpoints", Checkpoints(job));
  facts.Add("checks", Checks(job, screen));
  for (const std::string& warning : job.warnings()) {
    facts.Add("warning", screen.Paint(Style::kYellow, Printable(warning)));
  }
  AddFindings(job, screen, facts);
  return opening + facts.Draw(screen) + LabelTable(job, screen) + RankTable(job, screen) +
         ProfileTable(job, screen);
}

}  // namespace traind::views
