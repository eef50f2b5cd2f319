#include "model/json.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "common/bytes.h"
#include "common/status_macros.h"
#include "model/model_files.h"
#include "model/utf8.h"

namespace traind {
namespace {

constexpr size_t kMaxDepth = 100;
constexpr int64_t kMaxKeys = 20'000;
constexpr int64_t kMaxParts = 1'000'000;
constexpr int64_t kMaxFileBytes = 32 * kMiB;
constexpr size_t kMaxQuotedBytes = 100;

// The parser's reason, without its own prefix and without the raw bytes that it echoes.
std::string_view ReasonOf(std::string_view message) {
  message = message.substr(0, message.find("; last read"));
  const size_t dash = message.find(" - ");
  return message.substr(dash == std::string_view::npos ? 0 : dash + 3, kMaxQuotedBytes * 2);
}

std::string PlaceOf(std::string_view text, size_t byte) {
  const std::string_view before = text.substr(0, byte > 0 ? byte - 1 : 0);
  const size_t column = before.size() - (before.rfind('\n') + 1) + 1;
  if (text.find('\n') == std::string_view::npos) return absl::StrCat("column ", column);
  return absl::StrCat("line ", std::ranges::count(before, '\n') + 1, ", column ", column);
}

}  // namespace

// Copying and printing recurse, an ordered object takes quadratic time to build, and a string, list
// or object takes many times its text's size.
absl::Status CheckJsonLimits(std::string_view text, int64_t max_keys) {
  std::vector<int64_t> keys;
  int64_t parts = 0, comparisons = 0;
  for (size_t i = 0; i < text.size(); ++i) {
    const char c = text[i];
    if (c == '"') {
      for (++i; i < text.size() && text[i] != '"'; ++i) i += text[i] == '\\';
    } else if (c == '{' || c == '[') {
      keys.push_back(0);
      if (keys.size() > kMaxDepth) return BadInput("nested more than ", kMaxDepth, " deep");
    } else if (!keys.empty() && (c == '}' || c == ']')) {
      keys.pop_back();
    } else if (!keys.empty() && c == ':') {
      comparisons += ++keys.back();
      if (keys.back() > max_keys) return BadInput("an object has more than ", max_keys, " keys");
      if (comparisons > max_keys * max_keys) return BadInput("its objects have too many keys");
    }
    if ((c == '"' || c == '{' || c == '[') && ++parts > kMaxParts) {
      return BadInput("more than ", kMaxParts, " strings, lists and objects");
    }
  }
  return absl::OkStatus();
}

absl::StatusOr<Json> ParseJson(std::string_view text) {
  if (text.starts_with("\xff\xfe") || text.starts_with("\xfe\xff") ||
      text.find('\0') != std::string_view::npos) {
    return BadInput("not UTF-8 text; save the file as UTF-8");
  }
  if (text.empty()) return BadInput("it is empty");
  RETURN_IF_ERROR(CheckJsonLimits(text, kMaxKeys));
  try {
    return Json::parse(text);
  } catch (const Json::parse_error& error) {
    return BadInput("not valid JSON at ", PlaceOf(text, error.byte), ": ", ReasonOf(error.what()));
  } catch (const Json::out_of_range&) {
    return BadInput("a number is too large");
  }
}

absl::StatusOr<Json> ParseJsonObject(std::string_view text) {
  absl::StatusOr<Json> value = ParseJson(text);
  if (!value.ok() || value->is_object()) return value;
  return BadInput("expected a JSON object, not ", Describe(*value));
}

absl::StatusOr<Json> ReadJsonObject(const Path& path) {
  ASSIGN_OR_RETURN(const std::string text, ReadModelText(path, kMaxFileBytes));
  absl::StatusOr<Json> value = ParseJsonObject(text);
  RETURN_IF_ERROR(At(path.native(), value.status()));
  return value;
}

absl::Status WriteJson(const Path& path, const Json& value) {
  return WriteFile(path, value.dump(2, ' ', false, Json::error_handler_t::replace) + "\n");
}

std::string CompactJson(const Json& value) {
  return value.dump(-1, ' ', false, Json::error_handler_t::replace);
}

std::string Quote(std::string_view text) { return Describe(text.substr(0, 2 * kMaxQuotedBytes)); }

std::string Describe(const Json& value) { return Clip(CompactJson(value), kMaxQuotedBytes); }

const Json* FindField(const Json& object, std::string_view key) {
  const auto found = object.find(key);
  return found == object.end() || found->is_null() ? nullptr : &*found;
}

bool JsonFields::IsNull(std::string_view key) const { return object_.contains(key) && !Find(key); }

int64_t JsonFields::Integer(std::string_view key, int64_t fallback, int64_t least, int64_t most) {
  const Json* value = Find(key);
  if (value == nullptr) return fallback;
  if (value->is_number_integer()) {
    const auto number = value->get<int64_t>();
    if (number >= least && number <= most) return number;
  }
  Refuse(key, absl::StrCat("but must be a whole number from ", least, " to ", most));
  return fallback;
}

double JsonFields::Number(std::string_view key, double fallback) {
  const Json* value = Find(key);
  if (value != nullptr && value->is_number()) return value->get<double>();
  if (value != nullptr) Refuse(key, "but must be a number");
  return fallback;
}

double JsonFields::Positive(std::string_view key, double fallback) {
  const double number = Number(key, fallback);
  if (number > 0) return number;
  Refuse(key, "but must be a number above 0");
  return fallback;
}

bool JsonFields::Flag(std::string_view key, bool fallback) {
  const Json* value = Find(key);
  if (value != nullptr && value->is_boolean()) return value->get<bool>();
  if (value != nullptr) Refuse(key, "but must be true or false");
  return fallback;
}

std::string JsonFields::Text(std::string_view key, std::string_view fallback) {
  const Json* value = Find(key);
  if (value != nullptr && value->is_string()) return value->get<std::string>();
  if (value != nullptr) Refuse(key, "but must be a string");
  return std::string(fallback);
}

std::vector<std::string> JsonFields::Texts(std::string_view key) {
  const Json* value = Find(key);
  if (value == nullptr) return {};
  if (value->is_array() && std::all_of(value->begin(), value->end(),
                                       [](const Json& item) { return item.is_string(); })) {
    return value->get<std::vector<std::string>>();
  }
  Refuse(key, "but must be a list of strings");
  return {};
}

void JsonFields::Refuse(std::string_view key, std::string_view why) {
  const Json* value = Find(key);
  status_.Update(BadInput(key, " is ", value ? Describe(*value) : "absent", ", ", why));
}

}  // namespace traind
