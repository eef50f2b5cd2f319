#ifndef TRAIND_WORKER_DATA_ROWS_VALUES_H_
#define TRAIND_WORKER_DATA_ROWS_VALUES_H_

#include <optional>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "model/json.h"

namespace traind {

// A row's values as the type that a field needs, however a table or a JSON file holds them. `name`
// is the column's, for errors.

// A row's text, in which NaN is null.
absl::StatusOr<Json> ParseRow(std::string_view text);
// A list or an object within a string, as JSON or as Python prints it.
absl::StatusOr<Json> ParseCell(std::string_view text, std::string_view name);

// A list, or a string that holds one.
absl::StatusOr<Json> ReadList(const Json& value, std::string_view name);
// An object, or a string that holds one.
absl::StatusOr<Json> ReadObject(const Json& value, std::string_view name);
// A string as it is, and anything else as json.dumps writes it, with no escapes for non-ASCII text.
absl::StatusOr<std::string> AsText(const Json& value, std::string_view name);
// True, false, 1 or 0, also within a string.
std::optional<bool> AsFlag(const Json& value);
// KTO's label: a flag, or a word such as "yes" or "bad".
std::optional<bool> AsVerdict(const Json& value);
// Whether it is a flag, a number or a word such as "off" or "high", rather than something to read.
bool IsSetting(const Json& value);

}  // namespace traind

#endif  // TRAIND_WORKER_DATA_ROWS_VALUES_H_
