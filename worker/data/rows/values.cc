#include "worker/data/rows/values.h"

#include <cmath>
#include <nlohmann/json.hpp>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_format.h"
#include "common/status_macros.h"
#include "worker/data/rows/columns.h"
#include "worker/data/rows/python_notation.h"

namespace traind {
namespace {

constexpr std::string_view kSettings[] = {"on",      "off", "enabled", "disabled", "auto", "none",
                                          "minimal", "low", "medium",  "high",     "yes",  "no"};

// The parser rounds whole numbers from 2^63 on. One of a few digits, as 6.022e23, is no such
// result.
bool MayBeRounded(double number) {
  double shortened = 0;
  return std::abs(number) >= 0x1p63 &&
         !(absl::SimpleAtod(absl::StrFormat("%.10g", number), &shortened) && shortened == number);
}

absl::StatusOr<Json> ReadStructure(const Json& value, std::string_view name, Json empty) {
  if (value.type() == empty.type()) return value;
  const std::string_view text =
      value.is_string() ? absl::StripAsciiWhitespace(value.get_ref<const std::string&>()) : "";
  // What json.dumps makes of a blank cell.
  if (text == "null" || text == "NaN") return empty;
  if (text.starts_with(empty.is_array() ? '[' : '{')) return ParseCell(text, name);
  return BadInput(Quote(name), " is ", Describe(value), ", but must be ",
                  empty.is_array() ? "a list" : "an object");
}

absl::Status Dump(const Json& value, std::string& text) {
  if (value.is_number_float() && MayBeRounded(value.get<double>())) {
    return BadInput("holds a number too large to keep its digits; write it as a string");
  }
  // The Parquet reader's stand-in.
  if (value.is_object() && value.size() == 1 && value.contains("$binary")) {
    return BadInput("holds bytes or a type that is no text; store it as a string");
  }
  if (!value.is_structured()) {
    text += CompactJson(value);
    return absl::OkStatus();
  }
  text += value.is_array() ? '[' : '{';
  for (auto item = value.begin(); item != value.end(); ++item) {
    if (item != value.begin()) text += ", ";
    if (value.is_object()) absl::StrAppend(&text, CompactJson(item.key()), ": ");
    RETURN_IF_ERROR(Dump(*item, text));
  }
  text += value.is_array() ? ']' : '}';
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<Json> ParseRow(std::string_view text) {
  if (!absl::StrContains(text, "NaN")) return ParseJsonObject(text);
  return ParseJsonObject(WithoutNaN(text));
}

absl::StatusOr<Json> ParseCell(std::string_view text, std::string_view name) {
  absl::StatusOr<Json> value = ParseJson(WithoutNaN(text));
  if (value.ok()) return value;
  // Respelling would forgive JSON its missing commas.
  const size_t quote = text.find_first_of("'\"");
  if (quote != std::string_view::npos && text[quote] == '"' && !absl::StrContains(text, '\'')) {
    return At(Quote(name), value.status());
  }
  const absl::StatusOr<std::string> json = PythonToJson(text);
  if (json.ok()) value = ParseJson(*json);
  if (value.ok()) return value;
  return BadInput(Quote(name), " is neither JSON nor a value as Python prints it",
                  json.ok() ? "" : absl::StrCat(": ", json.status().message()),
                  "; write it with json.dumps");
}

absl::StatusOr<Json> ReadList(const Json& value, std::string_view name) {
  return ReadStructure(value, name, Json::array());
}

absl::StatusOr<Json> ReadObject(const Json& value, std::string_view name) {
  return ReadStructure(value, name, Json::object());
}

absl::StatusOr<std::string> AsText(const Json& value, std::string_view name) {
  if (value.is_string()) return value.get<std::string>();
  std::string text;
  const absl::Status dumped = Dump(value, text);
  if (!dumped.ok()) return BadInput(Quote(name), " ", dumped.message());
  return text;
}

std::optional<bool> AsFlag(const Json& value) {
  if (value.is_boolean()) return value.get<bool>();
  double number = value.is_number() ? value.get<double>() : -1;
  if (const auto* text = value.get_ptr<const std::string*>()) {
    if (absl::EqualsIgnoreCase(*text, "true")) return true;
    if (absl::EqualsIgnoreCase(*text, "false")) return false;
    if (!absl::SimpleAtod(*text, &number)) return std::nullopt;
  }
  if (number != 0 && number != 1) return std::nullopt;
  return number == 1;
}

std::optional<bool> AsVerdict(const Json& value) {
  constexpr std::string_view kGood[] = {"true",      "yes", "y",         "good",
                                        "desirable", "up",  "thumbs up", "👍"};
  constexpr std::string_view kBad[] = {"false",       "no",   "n",           "bad",
                                       "undesirable", "down", "thumbs down", "👎"};
  if (const auto* text = value.get_ptr<const std::string*>()) {
    if (IsAmong(*text, kGood)) return true;
    if (IsAmong(*text, kBad)) return false;
  }
  return AsFlag(value);
}

bool IsSetting(const Json& value) {
  if (!value.is_string()) return !value.is_structured();
  return AsFlag(value) || IsAmong(value.get_ref<const std::string&>(), kSettings);
}

}  // namespace traind
