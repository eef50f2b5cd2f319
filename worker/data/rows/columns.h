#ifndef TRAIND_WORKER_DATA_ROWS_COLUMNS_H_
#define TRAIND_WORKER_DATA_ROWS_COLUMNS_H_

#include <span>
#include <string>
#include <string_view>
#include <utility>

#include "model/json.h"

namespace traind {

// A row's values by name, however a table or a JSON file spells them.

inline constexpr const char* kSystemNames[] = {"system", "system_prompt", "system_message",
                                               "system_instruction", "sys_prompt"};

// Of a pair's better answer and its worse one.
inline constexpr std::pair<const char*, const char*> kPairNames[] = {
    {"chosen_ids", "rejected_ids"},
    {"chosen", "rejected"},
    {"preferred_output", "non_preferred_output"},
    {"chosen_response", "rejected_response"},
    {"response_j", "response_k"}};

// Whether two names differ only in letter case, spaces, hyphens and underscores.
bool SameName(std::string_view one, std::string_view other);
bool IsAmong(std::string_view name, std::span<const std::string_view> names);
bool IsSystemName(std::string_view name);
// The value under `name`, or else under the same name spelled otherwise, or else at the end of the
// path that `name` is, such as "instances.0.output". It may be JSON's null.
const Json* FindColumn(const Json& row, std::string_view name);
// The same, but null unless it is a string.
const std::string* FindText(const Json& row, std::string_view name);
// Whether the value is absent, null or an empty cell.
bool IsBlank(const Json* value);
// Whether it is neither blank nor an empty list or object, even as a cell spells those.
bool IsFilled(const Json* value);
// Such as: the row has the columns "a", "b" (null).
std::string ListColumns(const Json& row);

}  // namespace traind

#endif  // TRAIND_WORKER_DATA_ROWS_COLUMNS_H_
