#include "worker/data/chat_template.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "absl/strings/ascii.h"
#include "absl/strings/strip.h"
#include "common/status_macros.h"
#include "worker/data/messages.h"

namespace traind {
namespace {

// Old SentencePiece conversions match a special token only after a space, and else spell it out.
absl::Status CheckSurvivesAnAnswer(const Tokenizer& tokenizer, const ChatTemplate::EndOfTurn& end,
                                   const std::string& tail) {
  ASSIGN_OR_RETURN(const auto tokens, tokenizer.Encode(kProbeText + tail, Framing::kBare));
  if (std::ranges::count(tokens, end.id, &Token::id) > 0) return absl::OkStatus();
  return BadInput(
      "right after an answer, the tokenizer does not read ", Quote(end.text),
      " as one token, so the model would never learn to stop; set \"normalized\" to ",
      "false for it in tokenizer.json, or have the chat template put a space before it");
}

}  // namespace

std::string_view WithoutByteOrderMark(std::string_view text) {
  return absl::StripPrefix(text, "\xef\xbb\xbf");
}

absl::StatusOr<ChatTemplate> ChatTemplate::Compile(std::string_view source,
                                                   const Tokenizer& tokenizer,
                                                   SpecialTokens special_tokens, int64_t now) {
  ffi::Template* handle = nullptr;
  const ffi::Text text = ffi::Lend(WithoutByteOrderMark(source));
  RETURN_IF_ERROR(At("the chat template is not valid Jinja",
                     ffi::Take(ffi::traind_template_new(text, now, &handle)).status()));
  ChatTemplate chat_template(handle, std::move(special_tokens));
  RETURN_IF_ERROR(chat_template.FindEndOfTurn(tokenizer));
  return chat_template;
}

absl::StatusOr<std::string> ChatTemplate::Render(std::span<const Json> messages, const Json& tools,
                                                 Ending ending) const {
  Json context = {{"messages", Json::array_t(messages.begin(), messages.end())},
                  {"tools", tools},
                  {"documents", nullptr},
                  {"add_generation_prompt", ending == Ending::kOpenAnAnswer}};
  for (const auto& [name, token] : special_tokens_) context[name] = token;
  absl::StatusOr<std::string> text =
      ffi::Take(ffi::traind_template_render(handle_.get(), ffi::Lend(CompactJson(context))));
  RETURN_IF_ERROR(At("the chat template refuses it", text.status()));
  return text;
}

absl::StatusOr<std::string> ChatTemplate::RenderPrompt(const std::string& prompt) const {
  const Json message = MakeMessage("user", prompt);
  return Render({&message, 1}, nullptr, Ending::kOpenAnAnswer);
}

absl::Status ChatTemplate::FindEndOfTurn(const Tokenizer& tokenizer) {
  std::vector<Json> messages = {MakeMessage("user", "Hello"), MakeMessage("assistant", kProbeText)};
  absl::StatusOr<std::string> text = Render(messages, nullptr, Ending::kAsGiven);
  if (!text.ok()) {
    // Some templates insist on a system prompt.
    messages.insert(messages.begin(), MakeMessage("system", "Be helpful."));
    ASSIGN_OR_RETURN(text, Render(messages, nullptr, Ending::kAsGiven));
  }
  const size_t answer = text->rfind(kProbeText);
  if (answer == std::string::npos) {
    return BadInput("the chat template does not print the assistant's content");
  }
  const std::string tail = text->substr(answer + std::string_view(kProbeText).size());
  ASSIGN_OR_RETURN(const std::vector<Token> tokens, tokenizer.Encode(tail, Framing::kBare));
  for (const Token& token : tokens) {
    const std::string spelling(
        absl::StripAsciiWhitespace(tail.substr(token.begin, token.end - token.begin)));
    if (!tokenizer.IsAdded(token.id) || spelling.empty()) continue;
    end_of_turn_ = {token.id, spelling};
    return CheckSurvivesAnAnswer(tokenizer, *end_of_turn_, tail);
  }
  return absl::OkStatus();
}

}  // namespace traind
