#ifndef TRAIND_WORKER_DATA_TEXT_TEXT_MODEL_H_
#define TRAIND_WORKER_DATA_TEXT_TEXT_MODEL_H_

#include <cstdint>
#include <optional>
#include <stop_token>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "common/file.h"
#include "worker/data/templates/chat_template.h"
#include "worker/data/text/template_files.h"
#include "worker/data/text/text_folders.h"
#include "worker/data/text/tokenizer.h"

namespace traind {

// Everything that a model folder says about text.
struct TextModel {
  // Any `custom_templates` replace the folders' own.
  static absl::StatusOr<TextModel> Open(const TextFolders& folders, bool use_template,
                                        const ChatTemplates& custom_templates, int64_t now,
                                        std::stop_token stop = {});

  // As Tokenizer::Encode, but a text that spells out its BOS does not get a second.
  absl::StatusOr<std::vector<Token>> Encode(std::string_view text, Framing framing) const;
  // The same, but of a text with more than `limit` tokens, perhaps only a start that has more too.
  absl::StatusOr<std::vector<Token>> EncodeUpTo(int64_t limit, std::string_view text,
                                                Framing framing) const;
  // The tokens that training puts at the end of answers and texts.
  std::vector<int32_t> EndTokens() const;
  // Those, and any at which the model waits for its tools.
  std::vector<int32_t> StopTokens() const;
  // As transformers chooses it. Null where there is none.
  absl::StatusOr<const ChatTemplate*> TemplateFor(bool has_tools) const;
  // The text of the templates that are in use, joined.
  std::string TemplateSources() const;
  // Not OK once a template has passed a limit.
  absl::Status template_status() const;

  Tokenizer tokenizer;
  SpecialTokens special_tokens;
  std::optional<ChatTemplate> chat_template;
  // The one named tool_use. Only rows with tools mind if it is broken.
  std::optional<absl::StatusOr<ChatTemplate>> tool_template;
  std::optional<int32_t> end_of_text;
};

}  // namespace traind

#endif  // TRAIND_WORKER_DATA_TEXT_TEXT_MODEL_H_
