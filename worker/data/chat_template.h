#ifndef TRAIND_WORKER_DATA_CHAT_TEMPLATE_H_
#define TRAIND_WORKER_DATA_CHAT_TEMPLATE_H_

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "worker/data/text_ffi.h"
#include "worker/data/tokenizer.h"
#include "worker/data/tokenizer_config.h"
#include "worker/model/json.h"

namespace traind {

// Stands for a message's text, to see where a template prints it and whether it does.
inline constexpr char kProbeText[] = "Zq7probe7qZ";

// An editor's byte order mark is no part of a template.
std::string_view WithoutByteOrderMark(std::string_view text);

// A Jinja chat template, rendered as transformers renders it. Thread-safe.
class ChatTemplate {
 public:
  enum class Ending { kAsGiven, kOpenAnAnswer };

  struct EndOfTurn {
    int32_t id;
    std::string text;
  };

  // `now` is the time that the template sees, in Unix seconds.
  static absl::StatusOr<ChatTemplate> Compile(std::string_view source, const Tokenizer& tokenizer,
                                              SpecialTokens special_tokens, int64_t now);

  // `tools` may be null.
  absl::StatusOr<std::string> Render(std::span<const Json> messages, const Json& tools,
                                     Ending ending) const;
  // A lone user's turn, and the opening of its answer.
  absl::StatusOr<std::string> RenderPrompt(const std::string& prompt) const;
  // The first special token that the template prints after an answer, if there is one.
  const std::optional<EndOfTurn>& end_of_turn() const { return end_of_turn_; }

 private:
  ChatTemplate(ffi::Template* handle, SpecialTokens special_tokens)
      : handle_(handle, ffi::traind_template_free), special_tokens_(std::move(special_tokens)) {}
  absl::Status FindEndOfTurn(const Tokenizer& tokenizer);

  std::unique_ptr<ffi::Template, void (*)(ffi::Template*)> handle_;
  SpecialTokens special_tokens_;
  std::optional<EndOfTurn> end_of_turn_;
};

}  // namespace traind

#endif  // TRAIND_WORKER_DATA_CHAT_TEMPLATE_H_
