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

std::string SideText(const v1::PreviewRow& side, std::string_view name, const Screen& screen) {
  const int64_t trained = side.labels_size() - std::ranges::count(side.labels(), kUntrained);
  const std::string heading =
      absl::StrCat(name, ": ", Plural(side.input_ids_size(), "token"), ", ", trained, " trained");
  const std::string body =
      side.spans().empty() ? MarkedIds(side, screen) : MarkedText(side, screen);
  return absl::StrCat("\n", screen.Paint(Style::kBold, heading), "\n", body,
                      body.ends_with('\n') ? "" : "\n");
}

std::string SideJson(const v1::PreviewRow& side) {
  return absl::StrCat("\"input_ids\":[", absl::StrJoin(side.input_ids(), ","), "],\"labels\":[",
                      absl::StrJoin(side.labels(), ","), "]");
}

}  // namespace

std::string PreviewLegend(const Screen& screen) {
  return absl::StrCat("Trained tokens look ", Mark("like this", true, screen), ".\n");
}

std::string PreviewText(const v1::PreviewRow& row, int64_t number, const Screen& screen) {
  const std::string name = absl::StrCat("row ", number, PlaceText(row.place()));
  if (row.has_rejected()) {
    return SideText(row, name + ", chosen", screen) +
           SideText(row.rejected(), name + ", rejected", screen);
  }
  if (!row.has_desirable()) return SideText(row, name, screen);
  return SideText(row, name + (row.desirable() ? ", labelled good" : ", labelled bad"), screen);
}

std::string PreviewJsonLine(const v1::PreviewRow& row) {
  std::string place;
  if (row.has_place()) {
    place = JsonLine({{"file", row.place().file()},
                      {"line", row.place().line() > 0 ? Json(row.place().line()) : Json()},
                      {"row", row.place().row()}});
    place = absl::StrCat(",\"place\":", absl::StripTrailingAsciiWhitespace(place));
  }
  std::string line = "{" + SideJson(row);
  if (row.has_rejected()) absl::StrAppend(&line, ",\"rejected\":{", SideJson(row.rejected()), "}");
  if (row.has_desirable())
    absl::StrAppend(&line, ",\"desirable\":", row.desirable() ? "true" : "false");
  return absl::StrCat(line, place, "}\n");
}

}  // namespace traind::views
