#ifndef TRAIND_JOB_REPORT_COMPARISON_H_
#define TRAIND_JOB_REPORT_COMPARISON_H_

#include <cstdint>
#include <map>
#include <nlohmann/json_fwd.hpp>
#include <optional>
#include <string>
#include <vector>

#include "job/report/merit.h"
#include "job/report/scores.h"
#include "job/report/series.h"
#include "traind/v1/job.pb.h"

// Several jobs side by side: a sweep's trials, or any others.
namespace traind::report {

struct Point {
  int64_t step = 0;
  double value = 0;
};

// One of the jobs. Its size does not grow with the number of its steps.
class Run {
 public:
  // A trial comes with what its sweep knows of it.
  explicit Run(v1::Job job, v1::Trial standing = {});

  // As History's.
  void Add(const v1::Event& event);

  const v1::Job& job() const { return job_; }
  const v1::Trial& standing() const { return standing_; }
  v1::Trial& standing() { return standing_; }
  std::vector<Point> loss() const;
  // From step 0 on. Empty where the job has no such figure.
  std::vector<Point> evaluations(Metric metric) const;
  // As History's.
  const std::optional<Scores>& scores() const { return scores_; }

 private:
  v1::Job job_;
  v1::Trial standing_;
  Series loss_;
  std::map<Metric, Series> evaluations_;
  std::optional<Scores> scores_;
};

// Makes each run's settings those of its keys and inputs in which not all of them agree.
void FindDifferences(std::vector<Run>& runs);
// Puts the best first.
void Rank(std::vector<Run>& runs, Metric metric);

// These take the runs as `metric` has ranked them.
nlohmann::ordered_json ComparisonJson(const std::vector<Run>& runs, Metric metric);
// `sweep` is null unless the runs are its trials.
std::string ComparisonPage(const std::vector<Run>& runs, Metric metric, const v1::Job* sweep);

}  // namespace traind::report

#endif  // TRAIND_JOB_REPORT_COMPARISON_H_
