#include "worker/data/text/text_codec.h"

#include <algorithm>
#include <ctime>

#include "common/status_macros.h"
#include "worker/data/text/text_model.h"
#include "worker/data/text/tokenizer_config.h"
#include "worker/model/model_files.h"
#include "worker/model/weights/model_writer.h"

namespace traind {
namespace {

class Codec : public TextCodec {
 public:
  Codec(TextModel model, std::vector<int32_t> stop_tokens)
      : model_(std::move(model)), stop_tokens_(std::move(stop_tokens)) {
    for (const int32_t id : model_.EndTokens()) {
      if (std::ranges::count(stop_tokens_, id) == 0) stop_tokens_.push_back(id);
    }
  }

  absl::StatusOr<std::vector<int32_t>> EncodePrompt(const std::string& prompt) const override {
    const std::optional<ChatTemplate>& chat = model_.chat_template;
    ASSIGN_OR_RETURN(const std::string text, chat ? chat->RenderPrompt(prompt) : prompt);
    ASSIGN_OR_RETURN(std::vector<Token> tokens,
                     model_.Encode(text, chat ? Framing::kBare : Framing::kByTokenizer));
    // A tokenizer that closes every text must not close a prompt.
    if (tokens.size() > 1 && tokens.back().end == 0) tokens.pop_back();
    if (tokens.empty()) return BadInput("the prompt is empty");
    std::vector<int32_t> ids;
    for (const Token& token : tokens) ids.push_back(token.id);
    return ids;
  }

  absl::StatusOr<std::string> Decode(std::span<const int32_t> ids) const override {
    return model_.tokenizer.Decode(ids);
  }

  std::vector<int32_t> StopTokens() const override { return stop_tokens_; }

 private:
  TextModel model_;
  std::vector<int32_t> stop_tokens_;
};

// So that the model stops on the token that it was taught.
absl::Status ListEndTokens(const Path& model_folder, const Path& export_folder) {
  // A job on token ids needs no working tokenizer, and taught no text.
  if (!IsListed(export_folder / kTokenizerFile)) return absl::OkStatus();
  // First the model's own stops, since one of them may stand in for a missing eos_token.
  if (!IsListed(export_folder / kConfigFile)) {
    RETURN_IF_ERROR(WriteStopTokens(model_folder, {}, export_folder));
  }
  const auto model = TextModel::Open(export_folder, true, std::nullopt, std::time(nullptr));
  if (absl::IsInvalidArgument(model.status())) return absl::OkStatus();
  RETURN_IF_ERROR(model.status());
  return WriteStopTokens(export_folder, model->EndTokens(), export_folder);
}

}  // namespace

absl::StatusOr<std::unique_ptr<TextCodec>> TextCodec::Open(const Path& model_folder,
                                                           const Path& adapter_folder) {
  const auto adapter_has = [&](const char* name) {
    return !adapter_folder.empty() && IsListed(adapter_folder / name);
  };
  std::optional<std::string> chat_template;
  if (adapter_has(kChatTemplateFile)) {
    ASSIGN_OR_RETURN(chat_template, ReadModelText(adapter_folder / kChatTemplateFile));
  }
  const Path& folder = adapter_has(kTokenizerFile) ? adapter_folder : model_folder;
  ASSIGN_OR_RETURN(TextModel model,
                   TextModel::Open(folder, true, chat_template, std::time(nullptr)));
  ASSIGN_OR_RETURN(
      std::vector<int32_t> stop_tokens,
      ReadStopTokens(adapter_has(kGenerationConfigFile) ? adapter_folder : model_folder));
  return std::make_unique<Codec>(std::move(model), std::move(stop_tokens));
}

absl::Status ExportTokenizer(const Path& model_folder, bool use_template,
                             const std::optional<std::string>& custom_template,
                             const Path& export_folder) {
  RETURN_IF_ERROR(CopyTokenizerFiles(model_folder, export_folder));
  if (!use_template) {
    RETURN_IF_ERROR(ReplaceChatTemplate(export_folder, std::nullopt));
  } else if (custom_template) {
    const std::string source(WithoutByteOrderMark(*custom_template));
    RETURN_IF_ERROR(ReplaceChatTemplate(export_folder, source));
  }
  return ListEndTokens(model_folder, export_folder);
}

}  // namespace traind
