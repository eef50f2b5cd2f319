#include "plan/answers.h"

#include <algorithm>

namespace traind {
namespace {

constexpr int64_t kSpareTokens = 32;
constexpr int64_t kContinuedTokens = 32;

ExpectedAnswer AnswerIn(const Example& row, int64_t begin, int64_t end, const AnswerRules& rules) {
  const auto run = std::span(row.labels).subspan(begin, end - begin);
  const auto stop = std::ranges::find_first_of(run, rules.stop_tokens);
  ExpectedAnswer answer{
      .prompt_tokens = begin, .tokens = {run.begin(), stop}, .stops = stop != run.end()};
  const int64_t length = std::ssize(answer.tokens);
  const int64_t most = answer.stops ? std::max(rules.context, std::ssize(row.ids)) - begin : length;
  answer.room = std::min(most, rules.max_tokens.value_or(2 * length + kSpareTokens));
  return answer;
}

}  // namespace

bool HasPrompt(const Example& row) { return !row.labels.empty() && row.labels[0] == kUntrained; }

std::vector<ExpectedAnswer> AnswersOf(const Example& row, const AnswerRules& rules) {
  std::vector<ExpectedAnswer> answers;
  const int64_t size = std::ssize(row.labels);
  for (int64_t begin = 1, end = 1; begin < size; begin = ++end) {
    while (end < size && row.labels[end] != kUntrained) ++end;
    if (end == begin) continue;
    if (begin == 1 && !HasPrompt(row)) {
      return {AnswerIn(row, end / 2, std::min(end, end / 2 + kContinuedTokens), rules)};
    }
    answers.push_back(AnswerIn(row, begin, end, rules));
  }
  return answers;
}

}  // namespace traind
