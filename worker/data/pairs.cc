#include "worker/data/pairs.h"

#include <algorithm>
#include <span>

namespace traind {
namespace {

std::span<const int32_t> FirstOf(const std::vector<int32_t>& values, int64_t length) {
  return std::span(values).first(std::min(length, std::ssize(values)));
}

bool IsTrained(int32_t label) { return label != kUntrained; }

}  // namespace

Example MakePair(Example chosen, Example rejected) {
  const int64_t shared = std::ranges::mismatch(chosen.ids, rejected.ids).in1 - chosen.ids.begin();
  const int64_t prompt = std::min({shared, chosen.PromptLength(), rejected.PromptLength()});
  for (Example* side : {&chosen, &rejected}) {
    const int64_t own = side->PromptLength();
    // A side with nothing to train stays so, and is refused.
    if (own == std::ssize(side->ids)) continue;
    std::copy(side->ids.begin() + prompt, side->ids.begin() + own, side->labels.begin() + prompt);
  }
  chosen.rejected_ids = std::move(rejected.ids);
  chosen.rejected_labels = std::move(rejected.labels);
  return chosen;
}

int64_t LengthOf(const Example& example) {
  return std::max(std::ssize(example.ids), std::ssize(example.rejected_ids));
}

bool TrainsWithin(const Example& example, int64_t length) {
  const auto trains = [&](const std::vector<int32_t>& labels) {
    return !labels.empty() && std::ranges::any_of(FirstOf(labels, length).subspan(1), IsTrained);
  };
  return trains(example.labels) && (!example.is_pair() || trains(example.rejected_labels));
}

bool IsTiedWithin(const Example& example, int64_t length) {
  return example.is_pair() &&
         std::ranges::equal(FirstOf(example.ids, length), FirstOf(example.rejected_ids, length));
}

int64_t Truncate(int64_t length, Example& example) {
  const auto tokens = [&] { return std::ssize(example.ids) + std::ssize(example.rejected_ids); };
  const int64_t before = tokens();
  for (auto* part :
       {&example.ids, &example.labels, &example.rejected_ids, &example.rejected_labels}) {
    part->resize(std::min(length, std::ssize(*part)));
  }
  return before - tokens();
}

}  // namespace traind
