#ifndef TRAIND_PLAN_ANSWERS_H_
#define TRAIND_PLAN_ANSWERS_H_

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "plan/token_file.h"

// What an evaluation row asks of a model that generates.
namespace traind {

// The sampler runs part empty at the end of each call, so an evaluation gives it many answers at a
// time: up to about this many tokens of rows and of room, which are on the host meanwhile.
inline constexpr int64_t kAnswerTokensAtOnce = 1 << 20;

struct AnswerRules {
  std::vector<int32_t> stop_tokens;
  // Unset is twice the expected answer's tokens, and 32 more.
  std::optional<int64_t> max_tokens;
  // The model's. No answer gets room beyond both this and its own row.
  int64_t context = 0;
};

struct ExpectedAnswer {
  // How many of the row's tokens are its prompt.
  int64_t prompt_tokens = 0;
  // Without the stop token.
  std::vector<int32_t> tokens;
  // Whether it has one. Otherwise the model is asked for just as many tokens.
  bool stops = false;
  // The most tokens that the model may write, its stop token too.
  int64_t room = 0;
};

// False for a row that is trained from its first token on, such as plain text.
bool HasPrompt(const Example& row);

// One for each run of trained tokens, up to that run's first stop token. In a row with no prompt,
// the first half of the first run stands in for one, and up to 32 tokens after it are expected.
std::vector<ExpectedAnswer> AnswersOf(const Example& row, const AnswerRules& rules);

}  // namespace traind

#endif  // TRAIND_PLAN_ANSWERS_H_
