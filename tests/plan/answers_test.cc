#include "plan/answers.h"

#include <algorithm>
#include <numeric>
#include <random>

#include "tests/support/testing.h"

namespace traind {
namespace {

TEST(AnswersTest, EveryRunOfTrainedTokensIsAnAnswerWithRoomToBeRight) {
  constexpr int32_t kStop = 0;
  for (int seed = 0; seed < 300; ++seed) {
    std::mt19937 random(seed);
    Example row{{1}, {kUntrained}};
    std::vector<int64_t> starts;
    for (int count = random() % 60; count > 0; --count) {
      const bool was_trained = row.labels.back() != kUntrained;
      const bool trained = was_trained != (random() % 5 == 0);
      if (trained && !was_trained) starts.push_back(std::ssize(row.ids));
      row.ids.push_back(random() % 8);
      row.labels.push_back(trained ? row.ids.back() : kUntrained);
    }
    const int64_t context = random() % 100;
    const std::vector<ExpectedAnswer> answers = AnswersOf(row, {{kStop}, std::nullopt, context});
    ASSERT_EQ(answers.size(), starts.size());
    for (size_t i = 0; const ExpectedAnswer& answer : answers) {
      const int64_t begin = starts[i++], length = std::ssize(answer.tokens);
      const int32_t next =
          begin + length < std::ssize(row.ids) ? row.labels[begin + length] : kUntrained;
      EXPECT_EQ(answer.prompt_tokens, begin);
      EXPECT_TRUE(std::ranges::equal(answer.tokens, std::span(row.labels).subspan(begin, length)));
      EXPECT_EQ(next, answer.stops ? kStop : kUntrained);
      EXPECT_TRUE(answer.stops ? answer.room > length : answer.room == length);
      EXPECT_LE(begin + answer.room, std::max(context, std::ssize(row.ids)));
    }
    for (const ExpectedAnswer& answer : AnswersOf(row, {{kStop}, 1, context})) {
      EXPECT_EQ(answer.room, 1);
    }
  }
}

TEST(AnswersTest, ARowWithNoPromptIsContinuedFromItsMiddle) {
  for (const int length : {2, 3, 20, 200}) {
    std::vector<int32_t> ids(length);
    std::iota(ids.begin(), ids.end(), 0);
    const std::vector<ExpectedAnswer> answers = AnswersOf({ids, ids}, {});
    ASSERT_EQ(answers.size(), 1u);
    EXPECT_EQ(answers[0].prompt_tokens, length / 2);
    EXPECT_EQ(answers[0].tokens.front(), length / 2);
    EXPECT_EQ(answers[0].room, std::min(32, length - length / 2));
  }
}

}  // namespace
}  // namespace traind
