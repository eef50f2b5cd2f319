#ifndef TRAIND_WORKER_DATA_ROW_ENCODER_H_
#define TRAIND_WORKER_DATA_ROW_ENCODER_H_

#include <cstdint>
#include <mutex>
#include <string_view>

#include "absl/status/statusor.h"
#include "worker/data/notes.h"
#include "worker/data/prepare.h"
#include "worker/data/row.h"
#include "worker/data/text_model.h"
#include "worker/data/token_file.h"
#include "worker/data/transcript.h"

namespace traind {

struct EncodedRow {
  // At its full length, up to ExactLengthLimit.
  Example example;
  // How the row was read, for DataReport::reading.
  std::string_view reading;
  bool is_text = true;
  Notes notes;
};

// Of a row with more tokens than this, only a start that is longer still is encoded.
constexpr int64_t ExactLengthLimit(int64_t max_length) { return 4 * max_length + 1024; }

// Turns one line into ids and labels. Thread-safe.
class RowEncoder {
 public:
  RowEncoder(RowParser parser, const ModelConfig& model, const DataOptions& options)
      : parser_(std::move(parser)), model_(model), options_(options) {}

  absl::StatusOr<EncodedRow> Encode(std::string_view line);
  // Not OK where text rows came and the model's tokenizer or template is at fault. Not thread-safe.
  const absl::Status& text_model_status() const { return opened_; }

 private:
  absl::Status OpenTextModel();
  absl::StatusOr<EncodedRow> EncodeRow(Row row);
  absl::StatusOr<EncodedRow> EncodePair(const PromptAndCompletion& pair) const;
  absl::StatusOr<EncodedRow> EncodeChat(const Conversation& conversation,
                                        std::string_view reading) const;
  absl::StatusOr<EncodedRow> EncodePlain(const Transcript& transcript,
                                         std::string_view reading) const;
  absl::StatusOr<Example> Label(const Transcript& transcript, Framing framing) const;
  absl::StatusOr<std::vector<Token>> EncodeEnough(std::string_view text, Framing framing) const;
  absl::Status CheckVocabulary(const Example& example) const;

  const RowParser parser_;
  const ModelConfig& model_;
  const DataOptions& options_;
  // Opened by the first row of text, since rows of ids need no tokenizer.
  std::once_flag opening_;
  absl::Status opened_;
  std::optional<TextModel> text_;
};

}  // namespace traind

#endif  // TRAIND_WORKER_DATA_ROW_ENCODER_H_
