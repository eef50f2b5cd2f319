#ifndef TRAIND_JOB_REPORT_MERIT_H_
#define TRAIND_JOB_REPORT_MERIT_H_

#include <cmath>
#include <tuple>

namespace traind {

// `sweep.metric`.
enum class Metric { kLoss, kExactMatch, kRewardAccuracy };

// What an evaluation is ranked by.
struct Merit {
  double loss = 0;
  // The exact match or the reward accuracy. Stays 0 where only the loss counts.
  double share = 0;

  // Less is better: the higher share, and then the lower loss. A loss that is not finite is
  // the worst, whatever the share.
  std::tuple<double, double> Key() const {
    if (!std::isfinite(loss)) return {INFINITY, INFINITY};
    return {std::isnan(share) ? INFINITY : -share, loss};
  }
};

}  // namespace traind

#endif  // TRAIND_JOB_REPORT_MERIT_H_
