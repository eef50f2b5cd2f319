#ifndef TRAIND_WORKER_DATA_ROWS_COLUMNS_H_
#define TRAIND_WORKER_DATA_ROWS_COLUMNS_H_

#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "worker/model/json.h"

namespace traind {

// A row's values by name, however a table or a JSON file spells them.

// The value under `name`, or else under a key that differs only in letter case or surrounding
// space, or else at the end of the path that `name` is, such as "instances.0.output". It may be
// JSON's null.
const Json* FindColumn(const Json& row, std::string_view name);
// Whether the value is absent, null or an empty cell.
bool IsBlank(const Json* value);
// Such as: the row has the columns "a", "b" (null).
std::string ListColumns(const Json& row);
// A list, or a string that holds one as JSON, as a cell of a table does.
absl::StatusOr<Json> ReadList(const Json& value, std::string_view name);

}  // namespace traind

#endif  // TRAIND_WORKER_DATA_ROWS_COLUMNS_H_
