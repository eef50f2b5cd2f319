#ifndef TRAIND_WORKER_DATA_ROWS_UNREAD_COLUMNS_H_
#define TRAIND_WORKER_DATA_ROWS_UNREAD_COLUMNS_H_

#include <string_view>

#include "absl/status/status.h"
#include "worker/data/rows/mapped_row.h"
#include "worker/data/rows/row.h"

namespace traind {

// The last step of a path such as "input.tools".
std::string_view KeyOf(std::string_view path);

// What the job's settings have decided about a row.
struct RowSettings {
  // This settles the choice among main columns.
  bool names_format = false;
  // data.prompt_format says which columns make the prompt.
  bool builds_prompt = false;
  bool trains_context = false;
  ReadFor purpose = ReadFor::kTraining;
};

// An error if a column that was not read has a name under which trainers and datasets put part of
// a row's meaning, unless the row says the same elsewhere.
absl::Status RefuseIfMeant(const MappedRow::Column& column, const Json& json, const Row& row,
                           const RowSettings& settings);

// Whether a message's key of this name holds text for the model to read or to write.
bool IsPartOfChat(std::string_view key);

}  // namespace traind

#endif  // TRAIND_WORKER_DATA_ROWS_UNREAD_COLUMNS_H_
