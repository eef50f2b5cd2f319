#include "worker/data/rows/columns.h"

#include <nlohmann/json.hpp>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "common/status_macros.h"

namespace traind {
namespace {

constexpr int kColumnsListed = 30;

const Json* FindKey(const Json& object, std::string_view name) {
  if (!object.is_object()) return nullptr;
  const Json* alike = nullptr;
  for (const auto& [key, value] : object.get_ref<const Json::object_t&>()) {
    if (key == name) return &value;
    if (!alike && absl::EqualsIgnoreCase(absl::StripAsciiWhitespace(key), name)) alike = &value;
  }
  return alike;
}

const Json* FindItem(const Json& list, std::string_view number) {
  size_t index = 0;
  return absl::SimpleAtoi(number, &index) && index < list.size() ? &list[index] : nullptr;
}

}  // namespace

const Json* FindColumn(const Json& row, std::string_view name) {
  const Json* value = FindKey(row, name);
  if (value || name.find_first_of(".[") == std::string_view::npos) return value;
  for (const std::string_view step :
       absl::StrSplit(name, absl::ByAnyChar(".[]"), absl::SkipEmpty())) {
    const Json& parent = value ? *value : row;
    value = parent.is_array() ? FindItem(parent, step) : FindKey(parent, step);
    if (value == nullptr) break;
  }
  return value;
}

bool IsBlank(const Json* value) {
  return value == nullptr || value->is_null() ||
         (value->is_string() && value->get_ref<const std::string&>().empty());
}

std::string ListColumns(const Json& row) {
  std::string list;
  int count = 0;
  for (const auto& [key, value] : row.items()) {
    if (++count > kColumnsListed) break;
    absl::StrAppend(&list, count > 1 ? ", " : "", Quote(key), value.is_null() ? " (null)" : "");
  }
  if (count > kColumnsListed) absl::StrAppend(&list, " and ", row.size() - kColumnsListed, " more");
  return count == 0 ? "the row has no columns" : "the row has the columns " + list;
}

absl::StatusOr<Json> ReadList(const Json& value, std::string_view name) {
  if (value.is_array()) return value;
  const std::string_view text =
      value.is_string() ? absl::StripAsciiWhitespace(value.get_ref<const std::string&>()) : "";
  // What json.dumps makes of a cell that has no list.
  if (text == "null") return Json::array();
  if (!text.starts_with('[')) {
    return BadInput(Quote(name), " is ", Describe(value), ", but must be a list");
  }
  absl::StatusOr<Json> list = ParseJson(text);
  if (list.ok()) return list;
  if (text.starts_with("[{'") || text.starts_with("[['") || text.starts_with("[(")) {
    return BadInput(Quote(name), " holds a list as Python prints it; write it with json.dumps");
  }
  return At(Quote(name), list.status());
}

}  // namespace traind
