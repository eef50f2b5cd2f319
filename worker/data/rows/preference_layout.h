#ifndef TRAIND_WORKER_DATA_ROWS_PREFERENCE_LAYOUT_H_
#define TRAIND_WORKER_DATA_ROWS_PREFERENCE_LAYOUT_H_

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "plan/objective.h"
#include "worker/data/rows/mapped_row.h"
#include "worker/data/rows/messages.h"
#include "worker/data/rows/row.h"

namespace traind {

// The keys of data.fields that only preferences have.
inline constexpr std::string_view kPreferenceKeys[] = {
    "chosen", "rejected", "label", "prompt_ids", "chosen_ids", "rejected_ids", "completion_ids"};

// An error for a key of data.fields that belongs to another kind of row.
absl::Status CheckKeysSuit(RowKind kind, const MappedRow::Fields& fields);

// Where a row of preferences has its parts. Each answer is then read as a supervised row is.
struct PreferenceLayout {
  // These name the prompt and the answer, which of a pair is the better one.
  MappedRow::Fields fields;
  // Unset where the row's columns decide, as for any supervised row.
  std::optional<RowFormat> format;
  // Of a pair: the key of `fields` that names an answer, and the worse one's column.
  std::string answer_key;
  std::optional<std::string> rejected;
  // Null for a pair.
  const Json* label = nullptr;
  bool desirable = true;
};

// `builds_prompt` is true under data.prompt_format.
absl::StatusOr<PreferenceLayout> LayOutPreference(const MappedRow& row, RowKind kind,
                                                  bool builds_prompt,
                                                  const MessageReader::Options& messages);

// Whether a table's header has the columns of a pair, or of labelled token ids.
bool HasPreferenceColumns(const MappedRow& header);

}  // namespace traind

#endif  // TRAIND_WORKER_DATA_ROWS_PREFERENCE_LAYOUT_H_
