#include "job/report/rewards.h"

#include <nlohmann/json.hpp>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"

namespace traind {
namespace {

constexpr RewardFigure kRewardFigures[] = {
    {"accuracy", "reward_accuracy", "reward accuracy",
     "share of pairs whose chosen answer has the higher reward", /*is_share=*/true},
    {"margin", "reward_margin", "reward margin",
     "chosen answers' mean reward less the rejected ones'"},
    {"chosen", "reward_chosen", "chosen reward", "mean reward of the chosen answers"},
    {"rejected", "reward_rejected", "rejected reward", "mean reward of the rejected answers"},
    {"chosen_loss", "chosen_loss", "chosen answers' loss", "supervised loss on the chosen answers"},
    {"kl", "kl", "KL estimate", "divergence from the reference, as KTO estimates it"}};

}  // namespace

std::string RewardFigure::Text(double value) const {
  return is_share ? absl::StrFormat("%.1f%%", 100 * value) : absl::StrFormat("%.4f", value);
}

std::span<const RewardFigure> RewardFigures() { return kRewardFigures; }

std::vector<Reward> ListRewards(const v1::Rewards& rewards) {
  const google::protobuf::Reflection& reflection = *v1::Rewards::GetReflection();
  std::vector<Reward> list;
  for (const RewardFigure& figure : kRewardFigures) {
    const auto* field = v1::Rewards::descriptor()->FindFieldByName(figure.field);
    if (reflection.HasField(rewards, field))
      list.push_back({figure, reflection.GetDouble(rewards, field)});
  }
  return list;
}

void AddRewards(std::string_view prefix, const v1::Rewards& rewards,
                nlohmann::ordered_json& object) {
  for (const auto& [figure, value] : ListRewards(rewards))
    object[absl::StrCat(prefix, figure.name)] = value;
}

std::string RewardsText(const v1::Rewards& rewards, std::string_view separator) {
  const std::vector<Reward> list = ListRewards(rewards);
  if (list.empty()) return "";
  const auto& [figure, value] = list.front();
  std::string text = absl::StrCat(figure.label, " ", figure.Text(value));
  if (rewards.has_margin())
    absl::StrAppendFormat(&text, "%smargin %.4f", separator, rewards.margin());
  return text;
}

}  // namespace traind
