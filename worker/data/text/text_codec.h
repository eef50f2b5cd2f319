#ifndef TRAIND_WORKER_DATA_TEXT_TEXT_CODEC_H_
#define TRAIND_WORKER_DATA_TEXT_TEXT_CODEC_H_

#include <cstdint>
#include <ctime>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "worker/data/text/text_model.h"

namespace traind {

// Text to tokens and back, for generating and for showing rows.
class TextCodec {
 public:
  // Any `templates` replace the folders' own, and an empty set leaves none. They see `now` as the
  // time.
  static absl::StatusOr<TextCodec> Open(const TextFolders& folders,
                                        const std::optional<ChatTemplates>& templates = {},
                                        int64_t now = std::time(nullptr));

  // A user's turn and the opening of the answer, exactly as training frames a prompt.
  absl::StatusOr<std::vector<int32_t>> EncodePrompt(
      const std::string& prompt, const std::optional<std::string>& system = {}) const;
  // The ids of a prompt that is framed already. In training, white space at its end may be part of
  // the answer's first token; with the start of an `answer`, it is left to that token here too.
  // `limit` is as for TextModel::EncodeUpTo.
  absl::StatusOr<std::vector<int32_t>> EncodeFramed(std::string_view prompt,
                                                    std::string_view answer, int64_t limit) const;
  // Keeps special tokens.
  absl::StatusOr<std::string> Decode(std::span<const int32_t> ids) const {
    return model_.tokenizer.Decode(ids);
  }
  // Nothing unless the model parts its reasoning from its reply by markers of its own.
  std::optional<Channels> channels() const {
    return model_.chat_template ? model_.chat_template->capabilities().channels : std::nullopt;
  }
  // The tokens that end an answer.
  const std::vector<int32_t>& StopTokens() const { return stop_tokens_; }
  const TextModel& model() const { return model_; }

 private:
  explicit TextCodec(TextModel model) : model_(std::move(model)) {}

  TextModel model_;
  std::vector<int32_t> stop_tokens_;
};

}  // namespace traind

#endif  // TRAIND_WORKER_DATA_TEXT_TEXT_CODEC_H_
