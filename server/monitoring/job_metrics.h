#ifndef TRAIND_SERVER_MONITORING_JOB_METRICS_H_
#define TRAIND_SERVER_MONITORING_JOB_METRICS_H_

#include <deque>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "absl/synchronization/mutex.h"
#include "absl/time/time.h"
#include "common/daemon/metrics_endpoint.h"
#include "job/report/scores.h"
#include "server/monitoring/rank_pace.h"
#include "traind/v1/job.pb.h"

namespace traind::server {

// The latest metrics of the jobs that run, and of those that have just stopped, so that their last
// values can be scraped. Thread-safe.
class JobMetrics {
 public:
  static constexpr absl::Duration kKeepStopped = absl::Minutes(2);
  static constexpr size_t kMaxStopped = 500;

  // `job` is as the events left it.
  void OnEvents(const v1::Job& job, std::span<const v1::Event> events, absl::Time now);
  void Measure(Scrape& scrape, absl::Time now);

 private:
  struct Rank {
    std::string worker;
    std::optional<v1::RankUsage> usage;
    RankPace pace;
    // Of an adopted attempt: the wait in steps that `pace` has not heard of.
    double earlier_wait_seconds = 0;
  };

  // Of a job's latest attempt.
  struct Metrics {
    std::string name;
    int attempt = 0;
    int64_t planned_steps = 0;
    // By entry of a step's deltas.
    std::vector<int> layers;
    std::vector<Rank> ranks;
    v1::Step step;
    std::optional<Scores> evaluation;
    // Of an evaluation job.
    std::optional<int64_t> predicted_rows;
    absl::Time progress_time;
    double expected_seconds = 0;
    std::optional<absl::Time> stop_time;

    void SetStep(const v1::Step& latest);
    void SetEvaluation(const v1::EvaluationResult& result);
  };

  static Metrics Begin(const v1::Job& job);
  static Metrics Adopt(const v1::Job& job, absl::Time now);
  static void Update(const v1::Event& event, Metrics& metrics);
  static void MeasureJob(const Metrics& metrics, const Scrape::Labels& job, Scrape& scrape);
  static void MeasureRanks(const Metrics& metrics, Scrape::Labels labels, Scrape& scrape);
  void ForgetStopped(absl::Time now) ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);

  absl::Mutex mutex_;
  std::map<std::string, Metrics> jobs_ ABSL_GUARDED_BY(mutex_);
  // Oldest first. A job may have started again since.
  std::deque<std::pair<absl::Time, std::string>> stops_ ABSL_GUARDED_BY(mutex_);
  std::map<v1::ErrorReason, int64_t> restarts_ ABSL_GUARDED_BY(mutex_);
};

}  // namespace traind::server

#endif  // TRAIND_SERVER_MONITORING_JOB_METRICS_H_
