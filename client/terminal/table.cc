#include "client/terminal/table.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/strip.h"
#include "client/terminal/text.h"

namespace traind::terminal {

std::string Table(const Row& headings, const std::vector<Row>& rows, const Screen& screen) {
  Row header;
  std::vector<int> widths;
  for (size_t column = 0; column < headings.size(); ++column) {
    header.emplace_back(absl::StripPrefix(headings[column], ">"));
    widths.push_back(Width(header.back()));
    for (const Row& row : rows) widths.back() = std::max(widths.back(), Width(row[column]));
  }
  const auto line = [&](const Row& row) {
    std::string text;
    for (size_t column = 0; column < row.size(); ++column) {
      const auto pad = headings[column].starts_with('>') ? PadLeft : PadRight;
      absl::StrAppend(&text, pad(row[column], widths[column]), "  ");
    }
    absl::StripTrailingAsciiWhitespace(&text);
    return screen.interactive ? Clip(text, screen.columns) : text;
  };
  std::string table = screen.Paint(Style::kDim, line(header)) + "\n";
  for (const Row& row : rows) absl::StrAppend(&table, line(row), "\n");
  return table;
}

Facts& Facts::Add(std::string label, std::string value) {
  if (!value.empty()) facts_.emplace_back(std::move(label), std::move(value));
  return *this;
}

std::string Facts::Draw(const Screen& screen) const {
  int margin = 0;
  for (const auto& fact : facts_) margin = std::max(margin, Width(fact.first) + 2);
  const std::string next_line = "\n" + std::string(margin, ' ');
  std::string text;
  for (const auto& [label, value] : facts_) {
    absl::StrAppend(&text, PadRight(screen.Paint(Style::kDim, label), margin),
                    absl::StrReplaceAll(value, {{"\n", next_line}}), "\n");
  }
  return text;
}

}  // namespace traind::terminal
