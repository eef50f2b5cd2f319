#include "engine/train/objectives.h"

#include <algorithm>
#include <cmath>

namespace traind::engine {
namespace {

// fp32 rounds a certain token's log-probability to 0, whose odds are infinite.
constexpr double kMostCertain = -1e-8;

// A loss as a function of a margin.
struct LossAndSlope {
  double loss, slope;
};

double Logistic(double x) { return 1 / (1 + std::exp(-x)); }
double Softplus(double x) { return std::max(x, 0.0) + std::log1p(std::exp(-std::abs(x))); }

LossAndSlope CrossEntropy(double margin, double smoothing) {
  return {(1 - smoothing) * Softplus(-margin) + smoothing * Softplus(margin),
          smoothing - Logistic(-margin)};
}

double LogRatio(const ScoredAnswer& answer) { return answer.log_prob - answer.reference; }
double MeanLogProb(const ScoredAnswer& answer) { return answer.log_prob / answer.tokens; }

RowLoss Dpo(const ObjectiveOptions& options, const ScoredAnswer& chosen,
            const ScoredAnswer& rejected) {
  const double beta = options.beta;
  const std::array rewards = {beta * LogRatio(chosen), beta * LogRatio(rejected)};
  const auto [loss, slope] = CrossEntropy(rewards[0] - rewards[1], options.label_smoothing);
  return {loss, rewards, {-slope * beta, slope * beta}};
}

RowLoss Ipo(const ObjectiveOptions& options, const ScoredAnswer& chosen,
            const ScoredAnswer& rejected) {
  const double beta = options.beta;
  const double miss =
      LogRatio(chosen) / chosen.tokens - LogRatio(rejected) / rejected.tokens - 1 / (2 * beta);
  return {miss * miss,
          {beta * LogRatio(chosen), beta * LogRatio(rejected)},
          {-2 * miss / chosen.tokens, 2 * miss / rejected.tokens}};
}

RowLoss Simpo(const ObjectiveOptions& options, const ScoredAnswer& chosen,
              const ScoredAnswer& rejected) {
  const double beta = options.beta;
  const std::array rewards = {beta * MeanLogProb(chosen), beta * MeanLogProb(rejected)};
  const auto [loss, slope] =
      CrossEntropy(rewards[0] - rewards[1] - options.simpo_gamma, options.label_smoothing);
  return {loss, rewards, {-slope * beta / chosen.tokens, slope * beta / rejected.tokens}};
}

RowLoss Orpo(const ObjectiveOptions& options, const ScoredAnswer& chosen,
             const ScoredAnswer& rejected) {
  const double beta = options.beta;
  const double better = MeanLogProb(chosen), worse = MeanLogProb(rejected);
  // 1 - p, for each.
  const double not_better = -std::expm1(std::min(better, kMostCertain));
  const double not_worse = -std::expm1(std::min(worse, kMostCertain));
  const auto [loss, slope] = CrossEntropy(better - worse - std::log(not_better / not_worse), 0);
  return {
      beta * loss,
      {beta * better, beta * worse},
      {-slope * beta / (not_better * chosen.tokens), slope * beta / (not_worse * rejected.tokens)}};
}

}  // namespace

RowLoss LossOfPair(const ObjectiveOptions& options, const ScoredAnswer& chosen,
                   const ScoredAnswer& rejected) {
  switch (options.kind) {
    case ObjectiveKind::kIpo:
      return Ipo(options, chosen, rejected);
    case ObjectiveKind::kSimpo:
      return Simpo(options, chosen, rejected);
    case ObjectiveKind::kOrpo:
      return Orpo(options, chosen, rejected);
    default:
      return Dpo(options, chosen, rejected);
  }
}

RowLoss LossOfLabelled(const ObjectiveOptions& options, const ScoredAnswer& answer, bool desirable,
                       double kl) {
  const double scale = desirable ? options.beta : -options.beta;
  const double weight = desirable ? options.desirable_weight : options.undesirable_weight;
  const double margin = scale * (LogRatio(answer) - kl);
  return {weight * Logistic(-margin),
          {options.beta * LogRatio(answer)},
          {weight * scale * Logistic(margin) * Logistic(-margin)}};
}

}  // namespace traind::engine
