#include "plan/mismatched_rows.h"

#include <algorithm>

#include "common/status_macros.h"

namespace traind {
namespace {

std::span<const int32_t> PromptOf(const Example& row) {
  return std::span(row.ids).first(row.PromptLength());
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

absl::StatusOr<Example> Mismatch(const TokenFile& file, std::span<const int64_t> partners,
                                 int64_t row, int64_t max_length) {
  ASSIGN_OR_RETURN(const Example own, file.Read(row));
  Example partner = own;
  for (int64_t next = partners[row];
       next != row && std::ranges::equal(PromptOf(partner), PromptOf(own)); next = partners[next]) {
    ASSIGN_OR_RETURN(partner, file.Read(next));
  }
  const int64_t prompt = own.PromptLength(), answer = partner.PromptLength();
  const auto join = [&](std::vector<int32_t> first, const std::vector<int32_t>& second) {
    first.resize(prompt);
    first.insert(first.end(), second.begin() + answer, second.end());
    first.resize(std::min(std::ssize(first), max_length));
    return first;
  };
  return Example{join(own.ids, partner.ids), join(own.labels, partner.labels)};
}

}  // namespace traind
