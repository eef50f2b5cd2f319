#include "worker/task/stall_clock.h"

#include <gtest/gtest.h>

namespace traind {
namespace {

int SecondsToStall(StallClock clock, int64_t progress, bool waiting) {
  int seconds = 1;
  while (!clock.Tick(absl::Seconds(1), progress, waiting)) ++seconds;
  return seconds;
}

TEST(StallClockTest, TheDeadlineFollowsTheLongestPauseAndIsLaterForARankThatWaits) {
  StallClock clock(absl::Seconds(20));
  EXPECT_EQ(SecondsToStall(clock, 0, false), 20);
  EXPECT_EQ(SecondsToStall(clock, 0, true), 40);
  EXPECT_FALSE(clock.Tick(absl::Seconds(15), 0, false));
  EXPECT_FALSE(clock.Tick(absl::Seconds(1), 1, false));
  EXPECT_EQ(SecondsToStall(clock, 1, false), 150);
}

}  // namespace
}  // namespace traind
