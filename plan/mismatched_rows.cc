#include "plan/mismatched_rows.h"

#include <algorithm>

namespace traind {
namespace {

int64_t AnswerStart(const Example& row) {
  const auto is_trained = [](int32_t label) { return label != kUntrained; };
  return std::find_if(row.labels.begin() + 1, row.labels.end(), is_trained) - row.labels.begin();
}

}  // namespace

std::vector<int64_t> PartnersOf(int64_t rows, const BatchOptions& batches) {
  std::vector<int64_t> partners(rows);
  BatchOrder order(rows, batches);
  for (int64_t step = 1; step <= order.steps_per_epoch(); ++step) {
    const std::vector<int64_t> members = order.ExamplesOf(step);
    for (int64_t before = members.back(); const int64_t row : members) {
      partners[row] = before;
      before = row;
    }
  }
  return partners;
}

Example Mismatch(const Example& row, const Example& partner, int64_t max_length) {
  const int64_t prompt = AnswerStart(row), answer = AnswerStart(partner);
  const auto join = [&](std::vector<int32_t> first, const std::vector<int32_t>& second) {
    first.resize(prompt);
    first.insert(first.end(), second.begin() + answer, second.end());
    first.resize(std::min(std::ssize(first), max_length));
    return first;
  };
  return {join(row.ids, partner.ids), join(row.labels, partner.labels)};
}

}  // namespace traind
