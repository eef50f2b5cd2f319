#include "server/sweeps/halving.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <tuple>

namespace traind::server {
namespace {

int64_t Shrink(int64_t count, int factor) { return (count + factor - 1) / factor; }

bool Owes(const Contender& contender, int rung) {
  return contender.state == Contender::kLive && std::ssize(contender.rung_losses) <= rung;
}

// Less is better. A trial that fails later keeps its place, so no decision is ever taken back.
std::tuple<bool, double> Score(const Contender& contender, int rung) {
  const bool reached = rung < std::ssize(contender.rung_losses);
  if (!reached && contender.state == Contender::kOut) return {true, 0};
  const double loss = reached ? contender.rung_losses[rung] : contender.final_loss;
  return {false, std::isnan(loss) ? INFINITY : loss};
}

std::vector<Verdict> ToEveryLive(std::span<const Contender> contenders, Verdict::Kind kind) {
  std::vector<Verdict> verdicts;
  for (const Contender& contender : contenders) {
    verdicts.push_back({contender.state == Contender::kLive ? kind : Verdict::kNone});
  }
  return verdicts;
}

std::vector<Verdict> RaceToRung(std::span<const Contender> contenders, std::span<const int> field,
                                int rung) {
  std::vector<Verdict> verdicts = ToEveryLive(contenders, Verdict::kStandBy);
  for (const int index : field) {
    if (contenders[index].state != Contender::kLive) continue;
    verdicts[index] =
        Owes(contenders[index], rung) ? Verdict{Verdict::kTrain, rung} : Verdict{Verdict::kWait};
  }
  return verdicts;
}

std::vector<Verdict> FinishWithLeader(std::span<const Contender> contenders,
                                      std::span<const int> ranking) {
  const auto leader = std::ranges::find_if(
      ranking, [&](int index) { return contenders[index].state != Contender::kOut; });
  if (leader == ranking.end() || contenders[*leader].state == Contender::kSucceeded) {
    return ToEveryLive(contenders, Verdict::kStop);
  }
  std::vector<Verdict> verdicts = ToEveryLive(contenders, Verdict::kStandBy);
  verdicts[*leader] = {Verdict::kTrain};
  return verdicts;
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

std::vector<Verdict> Judge(std::span<const Contender> contenders, std::optional<int> factor) {
  if (!factor) return ToEveryLive(contenders, Verdict::kTrain);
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
