#include "client/terminal/table.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "client/terminal/text.h"

namespace traind::terminal {
namespace {

// Breaks lines at spaces. A word that is too long stays whole.
std::string Wrap(std::string_view text, int width) {
  std::string wrapped;
  for (std::string_view line : absl::StrSplit(text, '\n')) {
    int used = 0;
    for (std::string_view word : absl::StrSplit(line, ' ')) {
      if (used > 0 && used + Width(word) > width) {
        wrapped.back() = '\n';
        used = 0;
      }
      absl::StrAppend(&wrapped, word, " ");
      used += Width(word) + 1;
    }
    if (used > 0) wrapped.back() = '\n';
  }
  absl::StripTrailingAsciiWhitespace(&wrapped);
  return wrapped;
}

}  // namespace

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
    const std::string lines = screen.interactive ? Wrap(value, screen.columns - margin) : value;
    absl::StrAppend(&text, PadRight(screen.Paint(Style::kDim, label), margin),
                    absl::StrReplaceAll(lines, {{"\n", next_line}}), "\n");
  }
  return text;
}

}  // namespace traind::terminal
