#include "worker/data/rows/prompt_format.h"

#include <algorithm>

#include "absl/strings/str_join.h"
#include "common/status_macros.h"
#include "worker/data/rows/columns.h"
#include "worker/data/rows/values.h"

namespace traind {
namespace {

// By the file's own name, or else by the one that data.fields gives it.
const Json* FindNamed(const MappedRow& row, const std::string& name) {
  const Json* value = FindColumn(row.json(), name);
  return value ? value : row.Locate(name);
}

}  // namespace

absl::StatusOr<PromptFormat> PromptFormat::Parse(std::string_view format) {
  PromptFormat parsed;
  while (!format.empty()) {
    const char c = format[0];
    const bool doubled = format.starts_with("{{") || format.starts_with("}}");
    if (doubled || (c != '{' && c != '}')) {
      parsed.texts_.back() += c;
      format.remove_prefix(doubled ? 2 : 1);
      continue;
    }
    const size_t end = format.find_first_of("{}", 1);
    if (c == '}' || end == std::string_view::npos || end == 1 || format[end] != '}') {
      return BadInput("data.prompt_format has a brace that names no column, at ", Quote(format),
                      "; write {name} for a column, and {{ or }} for a brace");
    }
    parsed.columns_.emplace_back(format.substr(1, end - 1));
    parsed.texts_.emplace_back();
    format.remove_prefix(end + 1);
  }
  if (parsed.columns_.empty()) {
    return BadInput("data.prompt_format names no column, so every row would have the same prompt; ",
                    "put a column's name in single braces, as in \"Route this: {message}\"");
  }
  return parsed;
}

absl::StatusOr<std::string> PromptFormat::Fill(MappedRow& row) const {
  std::string prompt = texts_[0];
  bool is_blank = true;
  for (size_t i = 0; i < columns_.size(); ++i) {
    const Json* value = FindNamed(row, columns_[i]);
    if (value == nullptr) {
      return BadInput("data.prompt_format names the column ", Quote(columns_[i]), ", and ",
                      ListColumns(row.json()), "; mend the name, or write {{ and }} for braces");
    }
    row.MarkRead(value);
    is_blank &= IsBlank(value);
    ASSIGN_OR_RETURN(const std::string text, IsBlank(value) ? "" : AsText(*value, columns_[i]));
    absl::StrAppend(&prompt, text, texts_[i + 1]);
  }
  if (!is_blank) return prompt;
  return BadInput(
      Quote(columns_.front()),
      " is blank, so the prompt would say nothing of its own; fill it in, or remove the row");
}

bool PromptFormat::has_one_column() const {
  return std::ranges::count(columns_, columns_[0]) == std::ssize(columns_);
}

PromptFormat PromptFormat::ColumnsAlone() const {
  PromptFormat alone = *this;
  std::ranges::fill(alone.texts_, "\n");
  return alone;
}

bool PromptFormat::HasColumnsIn(const MappedRow& row) const {
  return std::ranges::all_of(
      columns_, [&](const std::string& name) { return FindNamed(row, name) != nullptr; });
}

std::string PromptFormat::FillWith(const std::string& sample) const {
  const bool is_framed = sample.starts_with(texts_.front()) && sample.ends_with(texts_.back());
  return has_one_column() && !is_framed ? absl::StrJoin(texts_, sample) : sample;
}

}  // namespace traind
