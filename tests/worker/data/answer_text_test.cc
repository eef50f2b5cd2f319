#include "worker/data/prompts/answer_text.h"

#include <random>
#include <string>
#include <vector>

#include "tests/support/testing.h"

namespace traind {
namespace {

TEST(BeforeStop, HoldsBackOnlyWhatMayBecomeAStop) {
  const std::vector<std::string> stops = {"\n\n", "END"};
  EXPECT_EQ(BeforeStop("a EN", stops, /*is_growing=*/true), "a ");
  EXPECT_EQ(BeforeStop("a EN", stops, /*is_growing=*/false), "a EN");
  EXPECT_EQ(BeforeStop("a ENT", stops, /*is_growing=*/true), "a ENT");
  EXPECT_EQ(BeforeStop("a END\n\n", stops, /*is_growing=*/false), "a ");
  EXPECT_EQ(BeforeStop("a E\uFFFD\uFFFD", stops, /*is_growing=*/true), "a ");
  EXPECT_EQ(BeforeStop("a \uFFFD", stops, /*is_growing=*/false), "a \uFFFD");
}

TEST(BeforeStop, WhatIsShownOfAGrowingTextIsNeverTakenBack) {
  std::mt19937 random(1);
  const auto word = [&](size_t size) {
    std::string text;
    while (text.size() < size) text += "abc"[random() % 3];
    return text;
  };
  for (int round = 0; round < 5000; ++round) {
    const std::vector<std::string> stops = {word(2 + random() % 4), word(2 + random() % 4)};
    std::string text, shown;
    while (text.size() < 30 && text.find(stops[0]) == text.npos &&
           text.find(stops[1]) == text.npos) {
      const std::string more(BeforeStop(text, stops, /*is_growing=*/true));
      ASSERT_TRUE(more.starts_with(shown)) << text;
      shown = more;
      text += word(1 + random() % 3);
    }
    const std::string whole(BeforeStop(text, stops, /*is_growing=*/false));
    ASSERT_TRUE(whole.starts_with(shown)) << text;
    ASSERT_EQ(whole, text.substr(0, std::min(text.find(stops[0]), text.find(stops[1]))));
  }
}

TEST(AnswerText, ABlockThatThePromptOpensIsShownWhole) {
  const AnswerText opened(std::nullopt, "assistant\n<think>\n");
  EXPECT_EQ(opened.Shown("R\n</think>\n\nA", false), "<think>\nR\n</think>\n\nA");
  EXPECT_EQ(opened.Split("R\n</think>\n\nA")->reasoning, "R");
  EXPECT_EQ(opened.Split("R\n</think>\n\nA")->reply, "A");
  EXPECT_EQ(opened.Split("cut off")->reply, "");

  const AnswerText closed(std::nullopt, "assistant\n<think>\n\n</think>\n\n");
  EXPECT_EQ(closed.Shown("A", false), "A");
  EXPECT_FALSE(closed.Split("A"));
  EXPECT_EQ(closed.Split("<think>R</think>A")->reply, "A");

  const AnswerText in_channel(Channels{"<|channel>thought\n", "\n<channel|>"},
                              "x<|channel>thought\n");
  EXPECT_EQ(in_channel.Shown("R\n<channel|>A", false), "<think>\nR\n</think>\n\nA");
}

}  // namespace
}  // namespace traind
