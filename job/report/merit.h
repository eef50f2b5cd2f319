#ifndef TRAIND_JOB_REPORT_MERIT_H_
#define TRAIND_JOB_REPORT_MERIT_H_

#include <cmath>
#include <tuple>

namespace traind {

// `sweep.metric`.
enum class Metric { kLoss, kExactMatch };

// What an evaluation is ranked by.
struct Merit {
  double loss = 0;
  // Stays 0 where only the loss counts.
  double exact_match = 0;

  // Less is better: the higher exact match, and then the lower loss. A loss that is not finite is
  // the worst, whatever the exact match.
  std::tuple<double, double> Key() const {
    if (!std::isfinite(loss)) return {INFINITY, INFINITY};
    return {std::isnan(exact_match) ? INFINITY : -exact_match, loss};
  }
};

}  // namespace traind

#endif  // TRAIND_JOB_REPORT_MERIT_H_
