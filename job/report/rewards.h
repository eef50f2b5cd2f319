#ifndef TRAIND_JOB_REPORT_REWARDS_H_
#define TRAIND_JOB_REPORT_REWARDS_H_

#include <nlohmann/json_fwd.hpp>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "traind/v1/reports.pb.h"

namespace traind {

// One of the figures in v1::Rewards.
struct RewardFigure {
  // As people read it, such as "62.5%" or "0.1234".
  std::string Text(double value) const;

  // Its field there.
  const char* field;
  // In files and metrics.
  const char* name;
  const char* label;
  // For Prometheus.
  const char* help;
  bool is_share = false;
};

// All of them, the most telling first.
std::span<const RewardFigure> RewardFigures();

struct Reward {
  const RewardFigure& figure;
  double value;
};

// Those that are set, in the same order. A supervised job has none.
std::vector<Reward> ListRewards(const v1::Rewards& rewards);

// Adds each to `object`, with `prefix` before its name.
void AddRewards(std::string_view prefix, const v1::Rewards& rewards,
                nlohmann::ordered_json& object);

// Such as "reward accuracy 62.5%", `separator`, "margin 0.1234". Under KTO, rows of one label have
// only their mean reward.
std::string RewardsText(const v1::Rewards& rewards, std::string_view separator = ", ");

}  // namespace traind

#endif  // TRAIND_JOB_REPORT_REWARDS_H_
