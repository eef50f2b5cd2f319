#include "engine/train/history.h"

#include <algorithm>
#include <cmath>

namespace traind::engine {
namespace {

constexpr std::vector<double> History::* kLists[] = {
    &History::first_loss, &History::baseline,        &History::recent_losses,
    &History::ratios,     &History::idle_steps,      &History::alarms,
    &History::eval_steps, &History::eval_losses,     &History::checks_best,
    &History::references, &History::eval_references, &History::likelihood_drops};

}  // namespace

std::vector<double> History::Pack() const {
  std::vector<double> packed;
  for (const auto member : kLists) {
    const std::vector<double>& list = this->*member;
    packed.push_back(static_cast<double>(list.size()));
    packed.insert(packed.end(), list.begin(), list.end());
  }
  return packed;
}

History History::Unpack(std::span<const double> packed) {
  History history;
  for (const auto member : kLists) {
    if (packed.empty()) break;
    const auto list =
        packed.subspan(1, std::min(static_cast<size_t>(packed[0]), packed.size() - 1));
    (history.*member).assign(list.begin(), list.end());
    packed = packed.subspan(1 + list.size());
  }
  return history;
}

std::optional<size_t> History::BestEvaluation() const {
  if (eval_losses.empty()) return std::nullopt;
  return std::ranges::min_element(eval_losses) - eval_losses.begin();
}

int64_t History::StaleEvaluations(double min_delta) const {
  int64_t stale = 0;
  double best = INFINITY;
  for (const double loss : eval_losses) {
    stale = best - loss > min_delta ? 0 : stale + 1;
    best = std::min(best, loss);
  }
  return stale;
}

}  // namespace traind::engine
