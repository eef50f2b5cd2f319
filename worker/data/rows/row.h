#ifndef TRAIND_WORKER_DATA_ROWS_ROW_H_
#define TRAIND_WORKER_DATA_ROWS_ROW_H_

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "absl/status/statusor.h"
#include "worker/data/notes.h"
#include "worker/data/rows/messages.h"
#include "worker/data/token_file.h"

namespace traind {

// The first that a row fits is the one that it has.
enum class RowFormat { kIds, kMessages, kPair, kText, kShareGpt, kAlpaca };

struct PromptAndCompletion {
  std::string prompt;
  std::string completion;
};

struct PlainText {
  std::string text;
};

// What a row says, whatever its format and whatever the model.
struct Row {
  using Content = std::variant<Example, Conversation, PromptAndCompletion, PlainText>;

  RowFormat format;
  Content content;
  Notes notes;
};

// Equal for rows that say the same in any format. It must never change, as Fingerprint must not.
uint64_t FingerprintOf(const Row& row);

// Reads a row as whichever format its columns make it.
class RowParser {
 public:
  // Our name for a column, to the file's own.
  using Fields = std::map<std::string, std::string>;

  static absl::StatusOr<RowParser> Create(Fields fields);

  absl::StatusOr<Row> Parse(const Json& row) const;
  // Whether a table with this header has the columns of some format.
  bool Recognizes(const std::vector<std::string>& columns) const;

 private:
  RowParser(Fields fields, std::optional<RowFormat> named)
      : fields_(std::move(fields)), named_(named) {}

  Fields fields_;
  // A format that data.fields names outranks whatever else a row holds.
  std::optional<RowFormat> named_;
};

}  // namespace traind

#endif  // TRAIND_WORKER_DATA_ROWS_ROW_H_
