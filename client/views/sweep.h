#ifndef TRAIND_CLIENT_VIEWS_SWEEP_H_
#define TRAIND_CLIENT_VIEWS_SWEEP_H_

#include <string>
#include <vector>

#include "client/views/wording.h"
#include "traind/v1/job_service.pb.h"

namespace traind::views {

// A row for each, in their order, with a column for each key among their settings.
std::string RankingTable(const std::vector<v1::Trial>& ranked, const Screen& screen);

// The JobReport of a sweep.
std::string SweepReport(const v1::Job& sweep, absl::Time now, const Screen& screen);
// Goes before the PlanReport of a sweep, and is empty for any other job.
std::string PlannedTrials(const v1::ValidateJobResponse& validation, const Screen& screen);

// As JobProgress.
class SweepProgress {
 public:
  explicit SweepProgress(const v1::Job& sweep);

  std::string Apply(const v1::Event& event, const Screen& screen);
  std::vector<std::string> LiveView(absl::Time now, const Screen& screen) const;
  std::string LossCurve(const Screen&) const { return ""; }

 private:
  std::string ApplyChange(const v1::Sweep& change, const Screen& screen);

  v1::Job job_;
};

}  // namespace traind::views

#endif  // TRAIND_CLIENT_VIEWS_SWEEP_H_
