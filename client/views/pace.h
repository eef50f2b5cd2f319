#ifndef TRAIND_CLIENT_VIEWS_PACE_H_
#define TRAIND_CLIENT_VIEWS_PACE_H_

#include <cstdint>
#include <optional>

#include "absl/time/time.h"

namespace traind::views {

// Estimates the time that some work has left, from its average rate since `start`.
struct Pace {
  absl::Time start;
  int64_t done_at_start = 0;

  std::optional<double> SecondsLeft(absl::Time now, int64_t done, int64_t total) const {
    if (done <= done_at_start) return std::nullopt;
    return absl::ToDoubleSeconds(now - start) * (total - done) / (done - done_at_start);
  }
};

}  // namespace traind::views

#endif  // TRAIND_CLIENT_VIEWS_PACE_H_
