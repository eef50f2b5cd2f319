#include "worker/data/rows/last_answers.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "common/status_macros.h"
#include "model/utf8.h"

namespace traind {
namespace {

template <typename Kind>
int CountSides(const Row& pair) {
  return std::holds_alternative<Kind>(pair.content) + std::holds_alternative<Kind>(*pair.rejected);
}

absl::Status KeepLastAnswer(std::string_view name, Conversation& chat) {
  if (chat.messages.back()["role"] != "assistant") {
    return BadInput(name, " ends with a ", chat.messages.back()["role"].get<std::string>(),
                    " message, so it has no answer to score; end it with the assistant's");
  }
  std::fill(chat.turns.begin(), chat.turns.end() - 1, Turn::kContext);
  return absl::OkStatus();
}

// As TRL's extract_prompt does: a space goes with the word after it, and neither answer is empty.
absl::Status PartTexts(Row& row) {
  const std::string chosen = std::move(std::get<PlainText>(row.content).text);
  const std::string rejected = std::move(std::get<PlainText>(*row.rejected).text);
  size_t end = std::ranges::mismatch(chosen, rejected).in1 - chosen.begin();
  const bool one_has_ended = end == std::min(chosen.size(), rejected.size());
  if (one_has_ended && end > 0) --end;
  while (end > 0 && IsInsideCharacter(chosen[end])) --end;
  if (!one_has_ended && end > 0 && chosen[end - 1] == ' ') --end;
  const std::string prompt = chosen.substr(0, end);
  if (absl::StripAsciiWhitespace(prompt).empty()) {
    return BadInput("the pair has no prompt, and its two texts do not start with one; name the ",
                    "prompt's column in data.fields, as in {prompt: COLUMN}");
  }
  // HH-RLHF's transcripts mark their turns, so there a difference before the last one shows.
  constexpr std::string_view kAnswerMark = "\n\nAssistant:";
  const auto parts_early = [&](const std::string& text) {
    return text.find(kAnswerMark, end) != std::string::npos;
  };
  if (absl::StrContains(prompt, "Human:") && parts_early(chosen) && parts_early(rejected)) {
    return BadInput("the chosen and the rejected text do not share their prompt: they differ ",
                    "before their last \"Assistant:\"; mend or remove the row");
  }
  row.content = PromptAndCompletion{prompt, chosen.substr(end)};
  row.rejected = PromptAndCompletion{prompt, rejected.substr(end)};
  return absl::OkStatus();
}

absl::Status CheckSamePrompt(const Conversation& chosen, const Conversation& rejected) {
  const auto is_same = [](const Json& one, const Json& other) {
    return SayTheSame(one, other) &&
           one.value("reasoning_content", Json()) == other.value("reasoning_content", Json());
  };
  const auto prompt_end = chosen.messages.end() - 1, other_end = rejected.messages.end() - 1;
  const auto [one, other] = std::mismatch(chosen.messages.begin(), prompt_end,
                                          rejected.messages.begin(), other_end, is_same);
  if (one != prompt_end || other != other_end) {
    return BadInput("the chosen and the rejected chat do not share their prompt: they differ in ",
                    "message ", one - chosen.messages.begin() + 1,
                    ", and may differ only in their last answer; mend or remove the row");
  }
  if (prompt_end[-1]["role"] != "assistant") return absl::OkStatus();
  return BadInput("the prompt ends with an answer, and the pair's would follow it as a second; ",
                  "end the prompt with the user's message");
}

}  // namespace

absl::Status ReduceToLastAnswers(Row& row) {
  if (!row.rejected) {
    auto* chat = std::get_if<Conversation>(&row.content);
    return chat ? KeepLastAnswer("the chat", *chat) : absl::OkStatus();
  }
  const int texts = CountSides<PlainText>(row);
  if (texts == 2) return PartTexts(row);
  if (texts == 1) {
    return BadInput("one side of the pair is a chat and the other a plain text; write both alike");
  }
  if (CountSides<Conversation>(row) == 0) return absl::OkStatus();
  Conversation chosen = AsConversation(std::move(row.content));
  Conversation worse = AsConversation(*std::move(row.rejected));
  RETURN_IF_ERROR(KeepLastAnswer("the chosen chat", chosen));
  RETURN_IF_ERROR(KeepLastAnswer("the rejected chat", worse));
  RETURN_IF_ERROR(CheckSamePrompt(chosen, worse));
  // Its own copy of the prompt may differ in white space.
  Conversation rejected = chosen;
  rejected.messages.back() = std::move(worse.messages.back());
  rejected.written.back() = std::move(worse.written.back());
  rejected.turns.back() = worse.turns.back();
  row.content = std::move(chosen);
  row.rejected = std::move(rejected);
  return absl::OkStatus();
}

}  // namespace traind
