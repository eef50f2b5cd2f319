#ifndef TRAIND_JOB_REPORT_HISTORY_H_
#define TRAIND_JOB_REPORT_HISTORY_H_

#include <cstdint>
#include <map>
#include <nlohmann/json_fwd.hpp>
#include <optional>
#include <vector>

#include "job/report/rewards.h"
#include "job/report/scores.h"
#include "job/report/series.h"
#include "traind/v1/job.pb.h"

namespace traind::report {

// What a report draws of a job's steps. Its size does not grow with their number.
class History {
 public:
  // `job` must outlive this.
  explicit History(const v1::Job& job);

  // Give it the job's events in order. It ignores steps that were taken again after a restart, and
  // those that are newer than `job`.
  void Add(const v1::Event& event);

  nlohmann::ordered_json ToJson() const;
  // Of the exported adapter, or else the latest.
  const std::optional<Scores>& scores() const { return scores_; }

 private:
  struct Layer {
    Series delta;
    Series ratio;
  };

  struct RewardSeries {
    Series training;
    Series evaluation;
  };

  RewardSeries& SeriesOf(const RewardFigure& figure);
  nlohmann::ordered_json RewardsJson() const;
  void AddDeltas(const v1::Step& step);

  const v1::Job& job_;
  const int64_t steps_;
  Series loss_;
  Series eval_loss_;
  Series token_accuracy_;
  Series grad_norm_;
  Series learning_rate_;
  Series tokens_per_second_;
  // Only those that the job reports.
  std::map<const RewardFigure*, RewardSeries> rewards_;
  std::optional<Scores> scores_;
  std::map<int, Layer> layers_;
  // By module.
  std::vector<float> last_ratios_;
  double first_loss_ = NAN;
  int64_t tokens_ = 0;
  double seconds_ = 0;
};

}  // namespace traind::report

#endif  // TRAIND_JOB_REPORT_HISTORY_H_
