#include "server/sweeps/halving.h"

#include <algorithm>
#include <numeric>
#include <tuple>

namespace traind::server {
namespace {

int64_t Shrink(int64_t count, int factor) { return (count + factor - 1) / factor; }

bool Owes(const Contender& contender, int rung) {
  return contender.state == Contender::kLive && std::ssize(contender.at_rungs) <= rung;
}

// Less is better. A trial that fails later keeps its place, so no decision is ever taken back.
std::tuple<bool, std::tuple<double, double>> Score(const Contender& contender, int rung) {
  const bool reached = rung < std::ssize(contender.at_rungs);
  if (!reached && contender.state == Contender::kOut) return {true, Merit().Key()};
  return {false, (reached ? contender.at_rungs[rung] : contender.at_end).Key()};
}

std::vector<HalvingDecision> ToEveryLive(std::span<const Contender> contenders,
                                         HalvingDecision::Kind kind) {
  std::vector<HalvingDecision> decisions;
  for (const Contender& contender : contenders) {
    decisions.push_back({contender.state == Contender::kLive ? kind : HalvingDecision::kNone});
  }
  return decisions;
}

std::vector<HalvingDecision> RaceToRung(std::span<const Contender> contenders,
                                        std::span<const int> field, int rung) {
  std::vector<HalvingDecision> decisions = ToEveryLive(contenders, HalvingDecision::kStandBy);
  for (const int index : field) {
    if (contenders[index].state != Contender::kLive) continue;
    decisions[index] = Owes(contenders[index], rung)
                           ? HalvingDecision{HalvingDecision::kTrain, rung}
                           : HalvingDecision{HalvingDecision::kWait};
  }
  return decisions;
}

std::vector<HalvingDecision> FinishWithLeader(std::span<const Contender> contenders,
                                              std::span<const int> ranking) {
  const auto leader = std::ranges::find_if(
      ranking, [&](int index) { return contenders[index].state != Contender::kOut; });
  if (leader == ranking.end() || contenders[*leader].state == Contender::kSucceeded) {
    return ToEveryLive(contenders, HalvingDecision::kStop);
  }
  std::vector<HalvingDecision> decisions = ToEveryLive(contenders, HalvingDecision::kStandBy);
  decisions[*leader] = {HalvingDecision::kTrain};
  return decisions;
}

}  // namespace

int CountRungs(int trials, int factor) {
  int rungs = 0;
  for (int64_t left = trials; left > 1; left = Shrink(left, factor)) ++rungs;
  return rungs;
}

int64_t RungStep(int rung, int trials, int factor, int64_t total_steps) {
  int64_t step = total_steps;
  for (int later = rung; later < CountRungs(trials, factor); ++later) step = Shrink(step, factor);
  return step;
}

std::vector<HalvingDecision> DecideHalving(std::span<const Contender> contenders,
                                           std::optional<int> factor) {
  if (!factor) return ToEveryLive(contenders, HalvingDecision::kTrain);
  std::vector<int> ranking(contenders.size());
  std::iota(ranking.begin(), ranking.end(), 0);
  // Those still in the race are always the head of the ranking.
  std::span<int> field = ranking;
  for (int rung = 0; field.size() > 1; ++rung) {
    if (std::ranges::any_of(field, [&](int index) { return Owes(contenders[index], rung); })) {
      return RaceToRung(contenders, field, rung);
    }
    std::ranges::stable_sort(field, {}, [&](int index) { return Score(contenders[index], rung); });
    field = field.first(Shrink(std::ssize(field), *factor));
  }
  return FinishWithLeader(contenders, ranking);
}

}  // namespace traind::server
