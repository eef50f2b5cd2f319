#include "client/views/preview.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "client/views/json.h"

namespace traind::views {
namespace {

constexpr int32_t kUntrained = -100;

std::string Mark(std::string_view text, bool trained, const Screen& screen) {
  if (screen.colour) return screen.Paint(trained ? Style::kGreen : Style::kDim, text);
  return trained ? absl::StrCat("⟦", text, "⟧") : std::string(text);
}

std::string MarkedText(const v1::PreviewRow& row, const Screen& screen) {
  std::string text;
  for (const v1::TextSpan& span : row.spans()) {
    // Whether a line break is trained matters, so it gets a visible sign.
    const std::string shown = absl::StrReplaceAll(PrintableLines(span.text()), {{"\n", "↵\n"}});
    text += Mark(shown, span.trained(), screen);
  }
  return text;
}

std::string MarkedIds(const v1::PreviewRow& row, const Screen& screen) {
  const auto trained = [&](int i) { return row.labels(i) != kUntrained; };
  const int size = std::min(row.input_ids_size(), row.labels_size());
  std::vector<std::string> runs;
  for (int first = 0, end = 0; first < size; first = end) {
    while (end < size && trained(end) == trained(first)) ++end;
    const auto ids = row.input_ids().begin();
    runs.push_back(Mark(absl::StrJoin(ids + first, ids + end, " "), trained(first), screen));
  }
  return absl::StrJoin(runs, " ");
}

// Such as " (train.csv:12)". Empty for a row that has no place.
std::string PlaceText(const v1::RowPlace& place) {
  if (place.row() == 0) return "";
  const std::string file = Printable(place.file());
  return place.line() > 0 ? absl::StrCat(" (", file, ":", place.line(), ")")
                          : absl::StrCat(" (", file, ", row ", place.row(), ")");
}

}  // namespace

std::string PreviewLegend(const Screen& screen) {
  return absl::StrCat("Trained tokens look ", Mark("like this", true, screen), ".\n");
}

std::string PreviewText(const v1::PreviewRow& row, int64_t number, const Screen& screen) {
  const int64_t trained = row.labels_size() - std::ranges::count(row.labels(), kUntrained);
  const std::string heading =
      absl::StrCat("row ", number, PlaceText(row.place()), ": ",
                   Plural(row.input_ids_size(), "token"), ", ", trained, " trained");
  const std::string body = row.spans().empty() ? MarkedIds(row, screen) : MarkedText(row, screen);
  return absl::StrCat("\n", screen.Paint(Style::kBold, heading), "\n", body,
                      body.ends_with('\n') ? "" : "\n");
}

std::string PreviewJsonLine(const v1::PreviewRow& row) {
  std::string place;
  if (row.has_place()) {
    place = JsonLine({{"file", row.place().file()},
                      {"line", row.place().line() > 0 ? Json(row.place().line()) : Json()},
                      {"row", row.place().row()}});
    place = absl::StrCat(",\"place\":", absl::StripTrailingAsciiWhitespace(place));
  }
  return absl::StrCat("{\"input_ids\":[", absl::StrJoin(row.input_ids(), ","), "],\"labels\":[",
                      absl::StrJoin(row.labels(), ","), "]", place, "}\n");
}

}  // namespace traind::views
