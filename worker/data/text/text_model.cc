#include "worker/data/text/text_model.h"

#include "common/status_macros.h"
#include "model/utf8.h"
#include "worker/data/text/stop_tokens.h"
#include "worker/data/text/tokenizer_settings.h"

namespace traind {
namespace {

// Those that the files name, and the class's default ones that `tokenizer` has. The first stop
// token stands in for an absent eos_token.
absl::StatusOr<SpecialTokens> ReadSpecialTokens(const TextFolders& folders,
                                                const Tokenizer& tokenizer) {
  ASSIGN_OR_RETURN(const TokenizerSettings settings, ReadTokenizerSettings(folders));
  SpecialTokens tokens = settings.named_tokens;
  for (const auto& [name, text] : settings.default_tokens) {
    if (tokenizer.FindAdded(text)) tokens.emplace(name, text);
  }
  if (tokens.contains("eos_token")) return tokens;
  ASSIGN_OR_RETURN(const std::vector<int32_t> ids, ReadStopTokens(folders));
  if (!ids.empty() && tokenizer.IsAdded(ids.front())) {
    tokens["eos_token"] = tokenizer.added_tokens().at(ids.front());
  }
  return tokens;
}

}  // namespace

absl::StatusOr<TextModel> TextModel::Open(const TextFolders& folders, bool use_template,
                                          const ChatTemplates& custom_templates, int64_t now,
                                          std::stop_token stop) {
  ASSIGN_OR_RETURN(Tokenizer tokenizer, Tokenizer::Open(folders));
  TextModel model{.tokenizer = std::move(tokenizer)};
  ASSIGN_OR_RETURN(const ChatTemplates own_templates, ReadChatTemplates(folders));
  ASSIGN_OR_RETURN(model.special_tokens, ReadSpecialTokens(folders, model.tokenizer));
  if (model.special_tokens.contains("eos_token")) {
    model.end_of_text = model.tokenizer.FindAdded(model.special_tokens.at("eos_token"));
  }
  if (!use_template) return model;
  const bool is_custom = !custom_templates.empty();
  const ChatTemplates& sources = is_custom ? custom_templates : own_templates;
  const auto compile = [&](const char* name) {
    return ChatTemplate::Compile(sources.at(name), model.tokenizer, model.special_tokens, now,
                                 stop);
  };
  if (sources.contains("tool_use")) model.tool_template = compile("tool_use");
  if (!sources.contains(kDefaultTemplate)) return model;
  auto compiled = compile(kDefaultTemplate);
  const Path& folder = folders.adapter.empty() ? folders.model : folders.adapter;
  RETURN_IF_ERROR(At(is_custom ? "data.template" : folder.native(), compiled.status()));
  model.chat_template = *std::move(compiled);
  return model;
}

absl::StatusOr<std::vector<Token>> TextModel::Encode(std::string_view text, Framing framing) const {
  ASSIGN_OR_RETURN(std::vector<Token> tokens, tokenizer.Encode(text, framing));
  if (framing == Framing::kByTokenizer && tokens.size() >= 2 && tokens[0].end == 0 &&
      tokens[0].id == tokens[1].id && tokenizer.IsAdded(tokens[0].id)) {
    tokens.erase(tokens.begin());
  }
  return tokens;
}

// Tokenising takes a hundred times a text's size in memory, so a huge one is judged by its start.
absl::StatusOr<std::vector<Token>> TextModel::EncodeUpTo(int64_t limit, std::string_view text,
                                                         Framing framing) const {
  constexpr int64_t kBytesPerToken = 8;
  for (size_t size = kBytesPerToken * limit; size < text.size(); size *= 2) {
    while (IsInsideCharacter(text[size])) --size;
    ASSIGN_OR_RETURN(std::vector<Token> tokens, Encode(text.substr(0, size), framing));
    if (std::ssize(tokens) > limit) return tokens;
  }
  return Encode(text, framing);
}

std::vector<int32_t> TextModel::EndTokens() const {
  std::vector<int32_t> ids;
  if (chat_template && chat_template->end_of_turn())
    ids.push_back(chat_template->end_of_turn()->id);
  if (tool_template && tool_template->ok() && (*tool_template)->end_of_turn())
    ids.push_back((*tool_template)->end_of_turn()->id);
  if (end_of_text) ids.push_back(*end_of_text);
  return ids;
}

std::vector<int32_t> TextModel::StopTokens() const {
  std::vector<int32_t> ids = EndTokens();
  const ChatTemplate* chat = TemplateFor(/*has_tools=*/true).value_or(nullptr);
  if (chat && chat->capabilities().end_of_call) ids.push_back(chat->capabilities().end_of_call->id);
  return ids;
}

absl::StatusOr<const ChatTemplate*> TextModel::TemplateFor(bool has_tools) const {
  if (!has_tools || !tool_template) return chat_template ? &*chat_template : nullptr;
  RETURN_IF_ERROR(At("the template named tool_use", tool_template->status()));
  return &**tool_template;
}

std::string TextModel::TemplateSources() const {
  const bool has_second = tool_template && tool_template->ok();
  return absl::StrCat(chat_template ? chat_template->source() : "",
                      has_second ? (*tool_template)->source() : "");
}

absl::Status TextModel::template_status() const {
  if (tool_template && tool_template->ok()) RETURN_IF_ERROR((*tool_template)->status());
  return chat_template ? chat_template->status() : absl::OkStatus();
}

}  // namespace traind
