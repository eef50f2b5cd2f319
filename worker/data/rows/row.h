#ifndef TRAIND_WORKER_DATA_ROWS_ROW_H_
#define TRAIND_WORKER_DATA_ROWS_ROW_H_

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "absl/status/statusor.h"
#include "job/data_options.h"
#include "plan/token_file.h"
#include "worker/data/rows/field_use.h"
#include "worker/data/rows/messages.h"
#include "worker/data/rows/prompt_format.h"

namespace traind {

// The first that a row fits is the one that it has.
enum class RowFormat { kIds, kMessages, kPair, kShareGpt, kAlpaca, kText };

// A row that is read for its prompt needs no answer, and nothing that says how to train one
// matters. A row of preferences is a pair or a labelled answer.
enum class ReadFor { kTraining, kPreference, kPrompt };

struct PromptAndCompletion {
  std::string prompt;
  std::string completion;
};

struct PlainText {
  std::string text;
};

// What a row says, whatever its format and whatever the model.
struct Row {
  // Token ids are several examples where the row was packed.
  using Content = std::variant<std::vector<Example>, Conversation, PromptAndCompletion, PlainText>;

  RowFormat format;
  Content content;
  FieldUse use;
  // Of a pair: the same prompt with its worse answer.
  std::optional<Content> rejected;
  // False for an answer that is labelled bad.
  bool desirable = true;
};

// A plain text becomes the user's message. Not for token ids.
Conversation AsConversation(Row::Content content);

// Reads a row as whichever format its columns make it.
class RowParser {
 public:
  using Fields = MappedRow::Fields;

  // Of `options` it takes the system prompt, the prompt's format, train_on and the kind of row.
  static absl::StatusOr<RowParser> Create(const Fields& fields, const DataOptions& options = {},
                                          ReadFor purpose = ReadFor::kTraining);

  absl::StatusOr<Row> Parse(const Json& row) const;
  // Of `row` as Parse gave it, or for preferences of its prompt. It is equal for rows that say the
  // same in any format, and under any system prompt or prompt format of the job's. It must never
  // change, as Fingerprint must not.
  uint64_t FingerprintOf(const Json& json, const Row& row) const;
  // Whether a table with this header has the columns of some format.
  bool Recognizes(const std::vector<std::string>& columns) const;

 private:
  RowParser() = default;

  std::optional<RowFormat> FormatOf(const MappedRow& row) const;
  absl::StatusOr<Row> Read(MappedRow& row, std::optional<RowFormat> format,
                           MessageReader& messages) const;
  // `use` lists the columns that were taken out of `json`.
  absl::StatusOr<Row> ReadSupervised(const Json& json, MessageReader& messages, FieldUse use) const;
  absl::StatusOr<Row> ReadPreference(const Json& json, MessageReader& messages, FieldUse use) const;
  absl::Status Account(const MappedRow& row, const MessageReader& messages, Row& read) const;
  bool IsIgnored(std::string_view key) const;

  ReadFor purpose_ = ReadFor::kTraining;
  RowKind kind_ = RowKind::kAnswer;
  Fields fields_;
  // A format that data.fields names outranks whatever else a row holds.
  std::optional<RowFormat> named_;
  MessageReader::Options message_options_;
  std::optional<std::string> system_;
  std::optional<PromptFormat> prompt_format_;
};

}  // namespace traind

#endif  // TRAIND_WORKER_DATA_ROWS_ROW_H_
