#include "client/views/job_progress.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "client/terminal/charts.h"
#include "job/report/findings.h"
#include "job/report/rewards.h"

namespace traind::views {
namespace {

constexpr size_t kRecentSteps = 20;
constexpr size_t kRanksShown = 8;
constexpr absl::Duration kProgressLineInterval = absl::Seconds(5);

int ChartWidth(const Screen& screen) { return std::clamp(screen.columns - 56, 6, 40); }

std::string Labelled(std::string_view label, std::string_view text) {
  return absl::StrCat(terminal::PadRight(label, 8), " ", text);
}

std::string Bar(int64_t done, int64_t total, const Screen& screen) {
  return terminal::ProgressBar(1.0 * done / std::max<int64_t>(total, 1), ChartWidth(screen),
                               screen);
}

std::string TimeLeft(std::optional<double> seconds) {
  return seconds >= 1 ? absl::StrCat("  ", FormatSeconds(*seconds), " left") : "";
}

}  // namespace

std::string TransferLine(std::string_view what, int64_t done, int64_t total,
                         std::optional<double> seconds_left, const Screen& screen) {
  if (total <= 0) return std::string(what);
  return absl::StrCat(what, "  ", screen.interactive ? Bar(done, total, screen) + "  " : "",
                      FormatBytes(done), " of ", FormatBytes(total), TimeLeft(seconds_left));
}

JobProgress::JobProgress(const v1::Job& job) : job_(job) {
  job_.set_state(v1::JOB_STATE_UNSPECIFIED);
  job_.clear_progress();
}

std::string JobProgress::Apply(const v1::Event& event, const Screen& screen) {
  std::string line;
  switch (event.kind_case()) {
    case v1::Event::kState:
      line = ApplyState(event.state());
      break;
    case v1::Event::kProgress:
      line = ApplyProgress(event.progress(), FromTimestamp(event.time()));
      break;
    case v1::Event::kPrepared:
      *job_.mutable_preparation() = event.prepared();
      line = absl::StrCat("prepared ",
                          DataCounts(job_.spec().has_evaluation() ? event.prepared().eval()
                                                                  : event.prepared().train()));
      break;
    case v1::Event::kStarted:
      line = ApplyStart(event.started());
      break;
    case v1::Event::kWarmStart:
      line = "warm start: the base is loaded already";
      break;
    case v1::Event::kCheckpoint:
      line = absl::StrCat("kept the checkpoint of step ", event.checkpoint().step().step());
      break;
    case v1::Event::kInterrupted:
      return WarningLine("interrupted: " + event.interrupted().cause().message(), screen);
    case v1::Event::kStep:
      line = ApplyStep(event.step());
      break;
    case v1::Event::kUsage:
      peak_bytes_[event.usage().rank()] = plan_.device() == v1::DEVICE_KIND_CUDA
                                              ? event.usage().peak_device_bytes()
                                              : event.usage().peak_host_bytes();
      break;
    case v1::Event::kCheck:
      line = absl::StrCat("check ", CheckLine(event.check(), screen));
      if (event.check().outcome() != v1::CHECK_OUTCOME_PASSED) return line + "\n";
      break;
    case v1::Event::kWarning:
      return WarningLine(event.warning(), screen);
    case v1::Event::kFinding:
      if (event.finding().has_guard()) return WarningLine(Describe(event.finding()), screen);
      if (event.finding().has_baseline()) {
        evaluation_ = baseline_ = ScoresOf(event.finding().baseline());
      }
      line = Printable(Describe(event.finding()));
      break;
    default:
      break;
  }
  return screen.interactive || line.empty() ? "" : line + "\n";
}

std::string JobProgress::ApplyState(const v1::StateChange& change) {
  job_.set_state(change.state());
  job_.set_wait_reason(change.wait_reason());
  return absl::StrCat(StateName(change.state()), change.wait_reason().empty() ? "" : ": ",
                      Printable(change.wait_reason()));
}

std::string JobProgress::ApplyProgress(const v1::Progress& progress, absl::Time time) {
  const bool new_phase = progress.phase() != job_.progress().phase();
  if (new_phase || progress.done() < job_.progress().done()) {
    phase_pace_ = {.start = time, .done_at_start = progress.done()};
  }
  phase_latest_ = time;
  *job_.mutable_progress() = progress;
  if (!new_phase && time - progress_line_time_ < kProgressLineInterval) return "";
  progress_line_time_ = time;
  if (new_phase || progress.phase() == v1::PHASE_TRAIN) return PhaseName(progress.phase());
  return Activity({});
}

// There is a loss for each step so far, and the attempt takes again those from its first on.
std::string JobProgress::ApplyStart(const v1::Attempt& attempt) {
  plan_ = attempt.plan();
  losses_.resize(std::clamp<int64_t>(attempt.first_step() - 1, 0, std::ssize(losses_)));
  recent_steps_.clear();
  peak_bytes_.clear();
  if (attempt.number() <= 1) return absl::StrCat("started ", Layout(plan_));
  if (job_.spec().has_evaluation()) return absl::StrCat("goes on with ", Layout(plan_));
  return absl::StrCat("started again from step ", attempt.first_step(), ": ", Layout(plan_));
}

std::string JobProgress::ApplyStep(const v1::Step& step) {
  job_.mutable_progress()->set_phase(v1::PHASE_TRAIN);
  losses_.push_back(step.loss());
  if (step.has_eval_loss()) evaluation_ = ScoresOf(step);
  recent_steps_.push_back(step);
  if (recent_steps_.size() > kRecentSteps) recent_steps_.pop_front();
  return StepLine(step, job_.preparation().total_steps()) + TimeLeft(SecondsLeft());
}

std::optional<double> JobProgress::SecondsLeft() const {
  const v1::Progress& progress = job_.progress();
  if (progress.phase() != v1::PHASE_TRAIN) {
    return phase_pace_.SecondsLeft(phase_latest_, progress.done(), progress.total());
  }
  if (recent_steps_.empty()) return std::nullopt;
  // By the clock, so that evaluation counts too.
  const v1::Step &first = recent_steps_.front(), &last = recent_steps_.back();
  const double seconds = first.step_seconds() + absl::ToDoubleSeconds(FromTimestamp(last.time()) -
                                                                      FromTimestamp(first.time()));
  return seconds / recent_steps_.size() * (job_.preparation().total_steps() - last.step());
}

std::string JobProgress::Activity(const Screen& screen) const {
  if (job_.state() == v1::JOB_STATE_QUEUED) {
    return job_.wait_reason().empty() ? "waiting" : "waiting: " + Printable(job_.wait_reason());
  }
  if (job_.state() == v1::JOB_STATE_PAUSED) return "waiting to be resumed";
  const v1::Progress& progress = job_.progress();
  if (progress.phase() == v1::PHASE_REFERENCE || progress.phase() == v1::PHASE_EVALUATE ||
      progress.phase() == v1::PHASE_PREDICT) {
    // Many rows are answered at once, so the first to end say little about the pace.
    const bool has_pace = progress.phase() != v1::PHASE_PREDICT || progress.done() >= 64;
    return absl::StrCat(
        PhaseName(progress.phase()), "  ",
        screen.interactive ? Bar(progress.done(), progress.total(), screen) + "  " : "",
        FormatCount(progress.done()), " of ", Plural(progress.total(), "row"),
        TimeLeft(has_pace ? SecondsLeft() : std::nullopt));
  }
  if (progress.phase() != v1::PHASE_TRAIN) {
    return TransferLine(PhaseName(progress.phase()), progress.done(), progress.total(),
                        SecondsLeft(), screen);
  }
  const int64_t done = recent_steps_.empty() ? progress.done() : recent_steps_.back().step();
  const int64_t total = job_.preparation().total_steps();
  return Labelled("training", absl::StrCat(Bar(done, total, screen), "  step ", done, "/", total,
                                           TimeLeft(SecondsLeft())));
}

std::string JobProgress::LossLine(const Screen& screen) const {
  const int width = ChartWidth(screen);
  const std::string curve = screen.Paint(Style::kGreen, terminal::Sparkline(losses_, width));
  std::string eval = evaluation_ ? absl::StrFormat("%.4f", evaluation_->loss) : "";
  if (baseline_ && evaluation_->step > 0)
    eval = absl::StrFormat("%.4f → %s", baseline_->loss, eval);
  if (!eval.empty()) eval.insert(0, "  eval ");
  return Labelled("loss", absl::StrFormat("%s  %.4f → %.4f%s", terminal::PadRight(curve, width),
                                          losses_.front(), losses_.back(), eval));
}

// One step has too few pairs for its figures to be read as they change.
std::string JobProgress::RewardLine() const {
  double accuracy = 0, margin = 0;
  int steps = 0;
  for (const v1::Step& step : recent_steps_) {
    accuracy += step.rewards().accuracy();
    margin += step.rewards().margin();
    steps += step.rewards().has_margin();
  }
  if (steps == 0) return Labelled("rewards", RewardsText(recent_steps_.back().rewards()));
  v1::Rewards mean;
  mean.set_accuracy(accuracy / steps);
  mean.set_margin(margin / steps);
  return Labelled("rewards",
                  absl::StrCat(RewardsText(mean, "  "), "  over ", Plural(steps, "step")));
}

std::string JobProgress::SpeedLine() const {
  double tokens = 0, seconds = 0;
  for (const v1::Step& step : recent_steps_) {
    tokens += step.tokens();
    seconds += step.step_seconds();
  }
  const std::string rate = FormatCount(static_cast<int64_t>(seconds > 0 ? tokens / seconds : 0));
  const v1::Step& last = recent_steps_.back();
  return Labelled("speed", absl::StrFormat("%s tokens/s  epoch %.2f  grad norm %.3g  lr %.2e", rate,
                                           last.epoch(), last.grad_norm(), last.learning_rate()));
}

std::string JobProgress::LossCurve(const Screen& screen) const {
  return losses_.empty() ? "" : LossLine(screen) + "\n\n";
}

// Of many ranks, the fullest are shown.
void JobProgress::AddMemory(const Screen& screen, std::vector<std::string>& lines) const {
  std::vector<std::pair<int, int64_t>> ranks(peak_bytes_.begin(), peak_bytes_.end());
  std::ranges::stable_sort(ranks, std::greater(), [](const auto& rank) { return rank.second; });
  ranks.resize(std::min(ranks.size(), kRanksShown));
  std::ranges::sort(ranks);
  for (const auto& [rank, peak] : ranks) {
    if (rank < 0 || rank >= plan_.ranks_size()) continue;
    const v1::RankPlan& planned = plan_.ranks(rank);
    lines.push_back(
        Labelled(absl::StrCat("rank ", rank),
                 absl::StrCat(Bar(peak, planned.budget_bytes(), screen), "  ", FormatBytes(peak),
                              " of ", FormatBytes(planned.budget_bytes()), ", planned ",
                              FormatBytes(planned.total_bytes()))));
  }
  if (const size_t hidden = peak_bytes_.size() - ranks.size(); hidden > 0) {
    lines.push_back(Labelled("", absl::StrCat("and ", hidden, " more, using no more than these")));
  }
}

std::vector<std::string> JobProgress::LiveView(absl::Time now, const Screen& screen) const {
  std::vector<std::string> lines = {LiveTitle(job_, now, screen)};
  if (plan_.ranks_size() > 0) lines.push_back(screen.Paint(Style::kDim, Layout(plan_)));
  lines.push_back(Activity(screen));
  if (!losses_.empty()) lines.push_back(LossLine(screen));
  if (!recent_steps_.empty() && recent_steps_.back().has_rewards()) lines.push_back(RewardLine());
  if (const std::string rewards = evaluation_ ? RewardsText(evaluation_->rewards, "  ") : "";
      !rewards.empty()) {
    lines.push_back(Labelled("eval", rewards));
  } else if (evaluation_ && evaluation_->exact_match) {
    lines.push_back(
        Labelled("eval", absl::StrFormat("exact match %.1f%%  token accuracy %.1f%%",
                                         100 * *evaluation_->exact_match,
                                         100 * evaluation_->token_accuracy.value_or(0))));
  }
  if (!recent_steps_.empty()) lines.push_back(SpeedLine());
  AddMemory(screen, lines);
  return lines;
}

}  // namespace traind::views
