#ifndef TRAIND_WORKER_DATA_ROW_H_
#define TRAIND_WORKER_DATA_ROW_H_

#include <map>
#include <string>
#include <string_view>
#include <variant>

#include "absl/status/statusor.h"
#include "worker/data/messages.h"
#include "worker/data/token_file.h"

namespace traind {

struct PromptAndCompletion {
  std::string prompt;
  std::string completion;
};

struct PlainText {
  std::string text;
};

using Row = std::variant<Example, Conversation, PromptAndCompletion, PlainText>;

// Reads one line of JSONL as whichever kind of row its fields make it.
class RowParser {
 public:
  // `fields` is data.fields: our name for a field, to the file's own.
  static absl::StatusOr<RowParser> Create(std::map<std::string, std::string> fields);

  absl::StatusOr<Row> Parse(std::string_view line) const;

 private:
  explicit RowParser(std::map<std::string, std::string> fields) : fields_(std::move(fields)) {}
  std::string NameOf(const std::string& field) const;
  const Json* Find(const Json& row, const std::string& field) const;
  std::string ChooseKind(const Json& row) const;
  absl::StatusOr<Row> ParseIds(const Json& row) const;
  absl::StatusOr<Row> ParseConversation(const Json& row, const Json& context,
                                        const Json& answers) const;
  absl::StatusOr<Row> ParsePair(const Json& row) const;
  absl::StatusOr<std::string> ReadText(const Json& row, const std::string& field) const;

  std::map<std::string, std::string> fields_;
};

}  // namespace traind

#endif  // TRAIND_WORKER_DATA_ROW_H_
