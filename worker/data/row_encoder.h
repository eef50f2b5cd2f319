#ifndef TRAIND_WORKER_DATA_ROW_ENCODER_H_
#define TRAIND_WORKER_DATA_ROW_ENCODER_H_

#include <cstdint>
#include <mutex>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "job/data_options.h"
#include "model/config.h"
#include "plan/token_file.h"
#include "worker/data/notes.h"
#include "worker/data/rows/row.h"
#include "worker/data/templates/plain_frame.h"
#include "worker/data/templates/transcript.h"
#include "worker/data/text/text_model.h"

namespace traind {

struct EncodedRow {
  // At its full length, up to ExactLengthLimit.
  Example example;
  // How the row was read, for DataReport::reading.
  std::string_view reading;
  bool is_text = true;
  Notes notes;
  // Of preferences under a chat template: the text before the answer.
  std::string prompt;
  // Of what the whole row says or, for preferences, its prompt.
  uint64_t fingerprint = 0;
  // Only in a row's first piece.
  FieldUse use;
  // Its row's index among all that the set's files hold. SetReader sets it.
  int64_t source = 0;
};

// Of a row with more tokens than this, only a start that is longer still is encoded.
constexpr int64_t ExactLengthLimit(int64_t max_length) { return 4 * max_length + 1024; }

// Turns rows into ids and labels. Thread-safe.
class RowEncoder {
 public:
  RowEncoder(RowParser parser, const ModelConfig& model, const DataOptions& options)
      : parser_(std::move(parser)), model_(model), options_(options) {}

  // One result; or several, for a plain text of more than max_length tokens, and for a
  // conversation whose answers need rows of their own. A pair is one.
  absl::StatusOr<std::vector<EncodedRow>> Encode(const Json& row);

  // Neither of these is thread-safe.
  // Not OK where text rows came and the model's tokenizer or template is at fault.
  absl::Status text_model_status() const;
  // Null until a row of text has come.
  const TextModel* text_model() const { return text_ ? &*text_ : nullptr; }

 private:
  absl::Status OpenTextModel();
  absl::StatusOr<std::vector<EncodedRow>> EncodeContent(Row::Content content, RowFormat format,
                                                        const Json& json);
  absl::StatusOr<EncodedRow> EncodePreference(const Row& row, const Json& json);
  absl::StatusOr<EncodedRow> EncodePair(const Row& row, const Json& json);
  absl::StatusOr<EncodedRow> EncodeAnswer(Row::Content content, RowFormat format, const Json& json);
  absl::StatusOr<std::vector<EncodedRow>> EncodeText(const std::string& text) const;
  absl::StatusOr<EncodedRow> EncodeJoined(const PromptAndCompletion& pair) const;
  absl::StatusOr<std::vector<EncodedRow>> EncodeChat(Conversation conversation,
                                                     const Json& json) const;
  absl::StatusOr<EncodedRow> EncodeTranscript(const Transcript& transcript) const;
  absl::StatusOr<Example> Label(const Transcript& transcript, Framing framing) const;
  absl::Status CheckVocabulary(const Example& example) const;

  const RowParser parser_;
  const ModelConfig& model_;
  const DataOptions& options_;
  // Opened by the first row of text, since rows of ids need no tokenizer.
  std::once_flag opening_;
  absl::Status opened_;
  std::optional<TextModel> text_;
  PlainFrame plain_frame_;
};

}  // namespace traind

#endif  // TRAIND_WORKER_DATA_ROW_ENCODER_H_
