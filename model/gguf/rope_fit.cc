#include "model/gguf/rope_fit.h"

#include <algorithm>
#include <cmath>
#include <numbers>

namespace traind {
namespace {

// The base, if `pair` and the next are slowed alike. In published models the fastest two are.
double BaseOf(const std::vector<double>& frequencies, int pair = 0) {
  constexpr double kUsualBase = 10'000, kLargestBase = 1e12;
  if (frequencies.size() < 2 || frequencies[pair + 1] == 0) return kUsualBase;
  const double base = std::pow(frequencies[pair] / frequencies[pair + 1], frequencies.size());
  return base > 1 && base < kLargestBase ? base : kUsualBase;
}

double Unscaled(double base, int pair, int pairs) {
  return std::pow(base, -static_cast<double>(pair) / pairs);
}

// The share of a pair's frequency that ggml's YaRN divides by the factor.
double SlowedShare(double base, int pair, int pairs, double original_positions) {
  const auto pair_with_turns = [&](double turns) {
    return pairs * std::log(original_positions / (2 * std::numbers::pi * turns)) / std::log(base);
  };
  const double low = std::max(0.0, std::floor(pair_with_turns(32)));
  const double high = std::min(2.0 * pairs - 1, std::ceil(pair_with_turns(1)));
  return std::clamp((pair - low) / std::max(0.001, high - low), 0.0, 1.0);
}

std::optional<RopeKeys> FitFactor(const RopeConfig& rope, double base, bool is_yarn) {
  const std::vector<double>& frequencies = rope.frequencies;
  const int pairs = static_cast<int>(frequencies.size());
  const auto share = [&](int pair) {
    return is_yarn ? SlowedShare(base, pair, pairs, static_cast<double>(rope.growth_period)) : 1;
  };
  const double last = frequencies.back() / Unscaled(base, pairs - 1, pairs);
  const double speed = 1 - (1 - last) / share(pairs - 1);
  if (!std::isfinite(speed) || speed <= 0) return std::nullopt;
  for (int pair = 0; pair < pairs; ++pair) {
    const double found = Unscaled(base, pair, pairs) * std::lerp(1.0, speed, share(pair));
    if (std::abs(found - frequencies[pair]) > 1e-7 * found) return std::nullopt;
  }
  return RopeKeys{base, 1 / speed, is_yarn};
}

}  // namespace

std::optional<RopeKeys> FitRopeKeys(const RopeConfig& rope) {
  for (const int pair : {0, static_cast<int>(rope.frequencies.size()) - 2}) {
    for (const bool is_yarn : {false, true}) {
      if (const auto keys = FitFactor(rope, BaseOf(rope.frequencies, pair), is_yarn)) return keys;
    }
  }
  return std::nullopt;
}

RopeDivisors FitRopeDivisors(const RopeConfig& rope) {
  // For a pair that does not turn.
  constexpr double kStill = 1e30;
  RopeDivisors fit{.base = BaseOf(rope.frequencies)};
  const int pairs = static_cast<int>(rope.frequencies.size());
  for (int pair = 0; const double frequency : rope.frequencies) {
    const double unscaled = Unscaled(fit.base, pair++, pairs);
    fit.divisors.push_back(static_cast<float>(frequency == 0 ? kStill : unscaled / frequency));
  }
  return fit;
}

}  // namespace traind
