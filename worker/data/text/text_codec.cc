#include "worker/data/text/text_codec.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "common/status_macros.h"
#include "worker/data/text/stop_tokens.h"

namespace traind {
namespace {

// Those before the first that reaches past `prompt`. None if that has more of it than white space.
std::vector<Token> TokensWithin(std::string_view prompt, std::vector<Token> tokens) {
  const auto first =
      std::ranges::find_if(tokens, [&](const Token& token) { return token.end > prompt.size(); });
  if (first == tokens.end()) return {};
  const std::string_view shared = prompt.substr(std::min<size_t>(first->begin, prompt.size()));
  if (!absl::StripAsciiWhitespace(shared).empty()) return {};
  tokens.erase(first, tokens.end());
  return tokens;
}

}  // namespace

absl::StatusOr<TextCodec> TextCodec::Open(const TextFolders& folders,
                                          const std::optional<ChatTemplates>& templates,
                                          int64_t now) {
  ASSIGN_OR_RETURN(TextModel model, TextModel::Open(folders, !templates || !templates->empty(),
                                                    templates.value_or(ChatTemplates()), now));
  TextCodec codec(std::move(model));
  ASSIGN_OR_RETURN(codec.stop_tokens_, ReadStopTokens(folders));
  for (const int32_t id : codec.model_.StopTokens()) {
    if (std::ranges::count(codec.stop_tokens_, id) == 0) codec.stop_tokens_.push_back(id);
  }
  return codec;
}

absl::StatusOr<std::vector<int32_t>> TextCodec::EncodePrompt(
    const std::string& prompt, const std::optional<std::string>& system) const {
  const std::optional<ChatTemplate>& chat = model_.chat_template;
  ASSIGN_OR_RETURN(const std::string text, chat ? chat->RenderPrompt(prompt, system) : prompt);
  return EncodeFramed(text, kProbeText, /*limit=*/1 + std::ssize(text));
}

absl::StatusOr<std::vector<int32_t>> TextCodec::EncodeFramed(std::string_view prompt,
                                                             std::string_view answer,
                                                             int64_t limit) const {
  const Framing framing = model_.chat_template ? Framing::kBare : Framing::kByTokenizer;
  std::vector<Token> tokens;
  if (!answer.empty() && !prompt.empty() && absl::ascii_isspace(prompt.back())) {
    ASSIGN_OR_RETURN(tokens, model_.EncodeUpTo(limit, absl::StrCat(prompt, answer), framing));
    tokens = TokensWithin(prompt, std::move(tokens));
  }
  if (tokens.empty()) {
    ASSIGN_OR_RETURN(tokens, model_.EncodeUpTo(limit, prompt, framing));
    // A tokenizer that closes every text must not close a prompt.
    if (tokens.size() > 1 && tokens.back().end == 0) tokens.pop_back();
  }
  if (tokens.empty()) return BadInput("the prompt is empty");
  std::vector<int32_t> ids;
  for (const Token& token : tokens) ids.push_back(token.id);
  return ids;
}

}  // namespace traind
