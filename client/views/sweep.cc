#include "client/views/sweep.h"

#include <algorithm>
#include <set>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_split.h"
#include "job/report/trials.h"
#include "job/spec/job_spec.h"

namespace traind::views {
namespace {

constexpr int kSettingWidth = 40;

std::set<std::string> KeysOf(const std::vector<v1::Trial>& trials) {
  std::set<std::string> keys;
  for (const v1::Trial& trial : trials) {
    for (const auto& [key, value] : trial.settings()) keys.insert(key);
  }
  return keys;
}

// A long value keeps its end, since that is where two paths differ.
std::string SettingCell(const v1::Trial& trial, const std::string& key) {
  const auto found = trial.settings().find(key);
  if (found == trial.settings().end()) return "-";
  const std::string& value = found->second;
  const size_t slash = value.rfind('/');
  const bool long_path = std::ssize(value) > kSettingWidth && slash != value.npos;
  return terminal::Clip(Printable(long_path ? "…" + value.substr(slash) : value), kSettingWidth);
}

std::string LossCell(bool known, double loss) {
  return known ? absl::StrFormat("%.4f", loss) : "-";
}

std::string ShareCell(bool known, double share) {
  return known ? absl::StrFormat("%.1f%%", 100 * share) : "-";
}

std::string StateCell(const v1::Trial& trial, const Screen& screen) {
  if (trial.outranked() && trial.state() != v1::JOB_STATE_FAILED) {
    return screen.Paint(Style::kDim, "outranked");
  }
  return StateName(trial.state(), screen);
}

std::string Method(const v1::Job& sweep) {
  const v1::SweepSpec& spec = sweep.spec().sweep();
  return absl::StrCat(
      Plural(sweep.sweep().trials_size(), "trial"), spec.has_sample() ? ", drawn at random" : "",
      MetricOf(sweep) == Metric::kLoss ? "" : ", ranked by " + LabelOf(MetricOf(sweep)),
      spec.halving() ? ", with successive halving" : "");
}

std::string Best(const v1::Sweep& sweep, Metric metric) {
  const auto best = std::ranges::find(sweep.trials(), sweep.best_trial(), &v1::Trial::number);
  if (best == sweep.trials().end()) return "";
  return absl::StrCat(
      "trial ", best->number(), " (", Printable(SettingsText(*best)), "), with ",
      best->has_eval_loss()
          ? EvaluationText(MeritOf(*best, metric), metric)
          : absl::StrFormat("no evaluation, and a last step's training loss of %.4f",
                            best->loss()));
}

std::string Waiting(const v1::Job& sweep) {
  return sweep.wait_reason().empty() ? "" : ": " + Printable(sweep.wait_reason());
}

// What the trial whose turn it is waits for, while none trains.
std::string Stall(const v1::Sweep& sweep) {
  if (std::ranges::count(sweep.trials(), v1::JOB_STATE_RUNNING, &v1::Trial::state) > 0) return "";
  const v1::Trial* next = nullptr;
  for (const v1::Trial& trial : sweep.trials()) {
    if (trial.state() != v1::JOB_STATE_QUEUED || trial.outranked()) continue;
    if (next == nullptr || trial.rung_losses_size() < next->rung_losses_size()) next = &trial;
  }
  if (next == nullptr || next->wait_reason().empty()) return "";
  return absl::StrCat("trial ", next->number(), ": ", Printable(next->wait_reason()));
}

}  // namespace

std::string RankingTable(const std::vector<v1::Trial>& ranked, const Screen& screen) {
  const bool has_rewards = std::ranges::any_of(ranked, &v1::Trial::has_eval_reward_accuracy);
  // The better answers of preferences are seldom short enough to be matched.
  const bool has_exact_match = std::ranges::any_of(ranked, [&](const v1::Trial& trial) {
    return has_rewards ? trial.eval_exact_match() > 0 : trial.has_eval_exact_match();
  });
  const std::set<std::string> keys = KeysOf(ranked);
  Row headings = {">RANK", "JOB", "STATE", ">STEP", ">LOSS", ">EVAL LOSS"};
  if (has_rewards) headings.insert(headings.end(), {">REWARD ACCURACY", ">MARGIN"});
  if (has_exact_match) headings.emplace_back(">EXACT MATCH");
  for (const std::string& key : keys) headings.push_back(Printable(key));
  std::vector<Row> rows;
  for (const v1::Trial& trial : ranked) {
    Row row = {absl::StrCat(rows.size() + 1),
               Printable(trial.job_id()),
               StateCell(trial, screen),
               trial.total_steps() > 0 ? absl::StrCat(trial.step(), "/", trial.total_steps()) : "-",
               LossCell(trial.has_loss(), trial.loss()),
               LossCell(trial.has_eval_loss(), trial.eval_loss())};
    if (has_rewards) {
      row.push_back(ShareCell(trial.has_eval_reward_accuracy(), trial.eval_reward_accuracy()));
      row.push_back(LossCell(trial.has_eval_reward_margin(), trial.eval_reward_margin()));
    }
    if (has_exact_match)
      row.push_back(ShareCell(trial.has_eval_exact_match(), trial.eval_exact_match()));
    for (const std::string& key : keys) row.push_back(SettingCell(trial, key));
    rows.push_back(std::move(row));
  }
  return Table(headings, rows, screen);
}

std::string SweepReport(const v1::Job& sweep, absl::Time now, const Screen& screen) {
  Facts facts;
  facts.Add("job", absl::StrCat(Printable(sweep.id()), " (", Printable(sweep.spec().name()), ")"));
  facts.Add("state", absl::StrCat(StateName(sweep.state(), screen), " after ", Elapsed(sweep, now),
                                  Waiting(sweep)));
  if (sweep.state() == v1::JOB_STATE_RUNNING) facts.Add("waiting", Stall(sweep.sweep()));
  facts.Add("error", PrintableLines(sweep.error().message()));
  facts.Add("owner", Printable(sweep.owner()));
  facts.Add("labels", Labels(sweep.spec().labels()));
  facts.Add("model", Printable(sweep.spec().model().source()));
  if (LearnsPreferences(sweep.spec()))
    facts.Add("objective", Printable(sweep.spec().train().objective()));
  facts.Add("sweep", Method(sweep));
  facts.Add("best", Best(sweep.sweep(), MetricOf(sweep)));
  for (const v1::Trial& trial : sweep.sweep().trials()) {
    if (sweep.error().message().ends_with(trial.error().message())) continue;
    facts.Add("failed", absl::StrCat("trial ", trial.number(), ": ",
                                     PrintableLines(trial.error().message())));
  }
  for (const std::string& warning : sweep.warnings()) {
    facts.Add("warning", screen.Paint(Style::kYellow, Printable(warning)));
  }
  return absl::StrCat(facts.Draw(screen), "\n",
                      RankingTable(Ranked(sweep.sweep(), MetricOf(sweep)), screen));
}

std::string PlannedTrials(const v1::ValidateJobResponse& validation, const Screen& screen) {
  if (validation.trials().empty()) return "";
  const std::vector<v1::Trial> trials(validation.trials().begin(), validation.trials().end());
  const std::set<std::string> keys = KeysOf(trials);
  Row headings = {">TRIAL", ">STEPS"};
  for (const std::string& key : keys) headings.push_back(Printable(key));
  std::vector<Row> rows;
  for (const v1::Trial& trial : trials) {
    // A plan with no data cannot count the steps of an epoch.
    const std::string steps = trial.total_steps() > 0 ? FormatCount(trial.total_steps()) : "-";
    Row& row = rows.emplace_back(Row{absl::StrCat(trial.number()), steps});
    for (const std::string& key : keys) row.push_back(SettingCell(trial, key));
  }
  return Table(headings, rows, screen) + "\nFor the trial that needs the most memory:\n";
}

SweepProgress::SweepProgress(const v1::Job& sweep) : job_(sweep) {
  job_.set_state(v1::JOB_STATE_UNSPECIFIED);
  job_.clear_sweep();
}

std::string SweepProgress::Apply(const v1::Event& event, const Screen& screen) {
  if (event.has_warning()) return WarningLine(event.warning(), screen);
  if (event.has_sweep()) return ApplyChange(event.sweep(), screen);
  if (!event.has_state()) return "";
  job_.set_state(event.state().state());
  job_.set_wait_reason(event.state().wait_reason());
  return screen.interactive ? "" : absl::StrCat(StateName(job_.state()), Waiting(job_), "\n");
}

std::string SweepProgress::ApplyChange(const v1::Sweep& change, const Screen& screen) {
  std::string lines;
  const auto& known = job_.sweep().trials();
  for (const v1::Trial& trial : change.trials()) {
    const auto before = std::ranges::find(known, trial.number(), &v1::Trial::number);
    if (before == known.end() || (screen.interactive && !trial.has_error())) continue;
    if (const std::string news = NarrateTrial(*before, trial, MetricOf(job_)); !news.empty()) {
      absl::StrAppend(&lines, Printable(news), "\n");
    } else if (trial.step() > before->step()) {
      absl::StrAppendFormat(&lines, "trial %d: step %d/%d  loss %.4f\n", trial.number(),
                            trial.step(), trial.total_steps(), trial.loss());
    }
  }
  ApplySweepChange(change, *job_.mutable_sweep());
  return lines;
}

// A window may be too short for all, so what is running is named above the table.
std::vector<std::string> SweepProgress::LiveView(absl::Time now, const Screen& screen) const {
  std::vector<std::string> lines = {LiveTitle(job_, now, screen)};
  std::string activity = Stall(job_.sweep());
  for (const v1::Trial& trial : job_.sweep().trials()) {
    if (trial.state() != v1::JOB_STATE_RUNNING) continue;
    absl::StrAppend(&activity, "trial ", trial.number(), " at step ", trial.step(), "/",
                    trial.total_steps(), "  ");
  }
  lines.push_back(absl::StrCat(screen.Paint(Style::kDim, Method(job_)), "  ", activity));
  const std::string table = RankingTable(Ranked(job_.sweep(), MetricOf(job_)), screen);
  for (const std::string_view row : absl::StrSplit(table, '\n', absl::SkipEmpty())) {
    lines.emplace_back(row);
  }
  return lines;
}

}  // namespace traind::views
