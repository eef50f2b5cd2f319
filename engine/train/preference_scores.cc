#include "engine/train/preference_scores.h"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace traind::engine {
namespace {

std::optional<double> MeanOf(const std::vector<double>& values) {
  if (values.empty()) return std::nullopt;
  return std::accumulate(values.begin(), values.end(), 0.0) / static_cast<double>(values.size());
}

// The share of all pairs of a good and a bad answer in which the good one is ahead.
double RankingAccuracy(const std::vector<double>& good, std::vector<double> bad) {
  std::erase_if(bad, [](double reward) { return std::isnan(reward); });
  std::ranges::sort(bad);
  double ahead = 0;
  for (const double reward : good)
    ahead += static_cast<double>(std::ranges::lower_bound(bad, reward) - bad.begin());
  return ahead / static_cast<double>(good.size() * bad.size());
}

Rewards RewardsOf(bool of_pairs, std::span<const ScoredRow> rows,
                  std::span<const std::array<double, 2>> of_rows) {
  std::vector<double> chosen, rejected, is_ahead, kl;
  for (size_t i = 0; i < rows.size(); ++i) {
    const auto [first, second] = of_rows[i];
    (rows[i].desirable ? chosen : rejected).push_back(first);
    if (of_pairs) {
      rejected.push_back(second);
      is_ahead.push_back(first > second ? 1 : 0);
    } else {
      kl.push_back(rows[i].kl);
    }
  }
  Rewards rewards{.chosen = MeanOf(chosen), .rejected = MeanOf(rejected), .kl = MeanOf(kl)};
  if (rewards.chosen && rewards.rejected) {
    rewards.margin = *rewards.chosen - *rewards.rejected;
    rewards.accuracy = of_pairs ? MeanOf(is_ahead) : RankingAccuracy(chosen, rejected);
  }
  return rewards;
}

void AddTo(ScoredAnswer& sum, const ScoredAnswer& answer) {
  sum = {sum.log_prob + answer.log_prob, sum.tokens + answer.tokens,
         sum.reference + answer.reference};
}

}  // namespace

void EstimateKl(std::span<ScoredRow> step) {
  double sum = 0;
  for (const ScoredRow& row : step) sum += row.answers[1].log_prob - row.answers[1].reference;
  for (ScoredRow& row : step) row.kl = std::max(sum / static_cast<double>(step.size()), 0.0);
}

RowLoss LossOf(const ObjectiveOptions& options, const ScoredRow& row) {
  return options.row_kind() == RowKind::kPair
             ? LossOfPair(options, row.answers[0], row.answers[1])
             : LossOfLabelled(options, row.answers[0], row.desirable, row.kl);
}

PreferenceScores Summarize(const ObjectiveOptions& options, std::span<const ScoredRow> rows) {
  PreferenceScores scores;
  Evaluation& mean = scores.mean;
  ScoredAnswer chosen, others, supervised;
  double hits = 0;
  std::vector<double> losses, is_exact;
  for (const ScoredRow& row : rows) {
    const RowLoss loss = LossOf(options, row);
    losses.push_back(loss.loss);
    scores.rewards.push_back(loss.rewards);
    AddTo(row.desirable ? chosen : others, row.answers[0]);
    if (!row.desirable) continue;
    AddTo(supervised, row.supervised);
    hits += row.hits;
    is_exact.push_back(row.hits == row.answers[0].tokens ? 1 : 0);
  }
  mean.loss = MeanOf(losses).value_or(0) -
              options.sft_weight * supervised.log_prob / std::max(1.0, supervised.tokens);
  mean.token_accuracy = hits / std::max(1.0, chosen.tokens);
  mean.exact_match = MeanOf(is_exact).value_or(0);
  mean.rewards = RewardsOf(options.row_kind() == RowKind::kPair, rows, scores.rewards);
  if (chosen.tokens > 0) mean.rewards->chosen_loss = -chosen.log_prob / chosen.tokens;
  const ScoredAnswer& watched = chosen.tokens > 0 ? chosen : others;
  if (options.has_reference()) scores.reference_loss = -watched.reference / watched.tokens;
  scores.chosen_tokens = static_cast<int64_t>(chosen.tokens);
  return scores;
}

}  // namespace traind::engine
