#ifndef TRAIND_CLIENT_VIEWS_JOB_PROGRESS_H_
#define TRAIND_CLIENT_VIEWS_JOB_PROGRESS_H_

#include <deque>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "client/views/pace.h"
#include "client/views/wording.h"
#include "job/report/scores.h"

namespace traind::views {

// Follows a job's events from the first, and shows how far it has come.
class JobProgress {
 public:
  explicit JobProgress(const v1::Job& job);

  // Returns the lines that the event deserves. On a terminal these are only what must outlast the
  // live view.
  std::string Apply(const v1::Event& event, const Screen& screen);
  std::vector<std::string> LiveView(absl::Time now, const Screen& screen) const;
  // The part of the live view that is worth keeping; empty before the first step.
  std::string LossCurve(const Screen& screen) const;

 private:
  std::string ApplyState(const v1::StateChange& change);
  std::string ApplyProgress(const v1::Progress& progress, absl::Time time);
  std::string ApplyStart(const v1::Attempt& attempt);
  std::string ApplyStep(const v1::Step& step);

  std::optional<double> SecondsLeft() const;
  std::string Activity(const Screen& screen) const;
  std::string LossLine(const Screen& screen) const;
  std::string RewardLine() const;
  std::string SpeedLine() const;
  void AddMemory(const Screen& screen, std::vector<std::string>& lines) const;

  v1::Job job_;
  v1::Plan plan_;
  // The pace since the phase's first progress, and when its latest came.
  Pace phase_pace_;
  absl::Time phase_latest_;
  absl::Time progress_line_time_;
  std::vector<double> losses_;
  // Of step 0, and the latest, which may be that one.
  std::optional<Scores> baseline_, evaluation_;
  std::deque<v1::Step> recent_steps_;
  std::map<int, int64_t> peak_bytes_;
};

// Such as "uploading  ███░░░  12 MiB of 24 MiB  3s left". In a pipe it has no bar.
std::string TransferLine(std::string_view what, int64_t done, int64_t total,
                         std::optional<double> seconds_left, const Screen& screen);

}  // namespace traind::views

#endif  // TRAIND_CLIENT_VIEWS_JOB_PROGRESS_H_
