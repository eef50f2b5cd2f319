#include "client/terminal/charts.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "client/terminal/text.h"

namespace traind::terminal {
namespace {

constexpr std::array kBars = {"▁", "▂", "▃", "▄", "▅", "▆", "▇", "█"};
constexpr std::array kShades = {"·", "░", "▒", "▓", "█"};
// From dark blue through green to yellow in the 256-colour cube, rising in lightness.
constexpr std::array kHeatColours = {17, 18, 19, 25, 31, 37, 36, 71, 77, 113, 149, 185, 227};
constexpr int kValueWidth = 8;

template <typename Levels>
auto Level(const Levels& levels, double fraction) {
  if (!(fraction > 0)) return levels.front();
  const auto index = static_cast<size_t>(std::min(fraction, 1.0) * levels.size());
  return levels[std::min(index, levels.size() - 1)];
}

std::string Repeat(std::string_view text, int count) {
  std::string repeated;
  for (int i = 0; i < count; ++i) repeated += text;
  return repeated;
}

std::string HeatCell(double fraction, std::string_view label, int width, const Screen& screen) {
  if (screen.colour) {
    return absl::StrFormat("\x1b[48;5;%d;38;5;%dm%s\x1b[0m", Level(kHeatColours, fraction),
                           fraction < 0.4 ? 231 : 16, PadRight(absl::StrCat(" ", label), width));
  }
  const char* shade = Level(kShades, fraction);
  return PadRight(label.empty() ? Repeat(shade, width - 1) : absl::StrCat(shade, label), width);
}

std::string Legend(double largest, const Screen& screen) {
  const int levels = screen.colour ? kHeatColours.size() : kShades.size();
  std::string legend = "0 ";
  for (int level = 0; level < levels; ++level) {
    legend += screen.colour ? HeatCell((level + 0.5) / levels, "", 1, screen) : kShades[level];
  }
  return absl::StrFormat("%s %.2e\n", legend, largest);
}

double LargestCell(const HeatMap& map) {
  double largest = 0;
  for (const auto& row : map.cells) {
    for (double cell : row) largest = std::fmax(largest, cell);
  }
  return largest;
}

int Widest(const std::vector<std::string>& names) {
  int widest = 0;
  for (const std::string& name : names) widest = std::max(widest, Width(name));
  return widest;
}

}  // namespace

std::string ProgressBar(double fraction, int width, const Screen& screen) {
  const int filled = fraction > 0 ? static_cast<int>(std::min(fraction, 1.0) * width) : 0;
  return screen.Paint(Style::kCyan, Repeat("█", filled)) +
         screen.Paint(Style::kDim, Repeat("░", width - filled));
}

std::string Sparkline(std::span<const double> values, int width) {
  const size_t columns = std::min<size_t>(values.size(), std::max(width, 0));
  if (columns == 0) return "";
  std::vector<double> means;
  for (size_t column = 0; column < columns; ++column) {
    const auto first = values.begin() + column * values.size() / columns;
    const auto last = values.begin() + (column + 1) * values.size() / columns;
    means.push_back(std::accumulate(first, last, 0.0) / (last - first));
  }
  const auto [low, high] = std::ranges::minmax(means);
  std::string line;
  for (double mean : means) line += Level(kBars, (mean - low) / (high - low));
  return line;
}

std::string Draw(const HeatMap& map, const Screen& screen) {
  const int margin = Widest(map.row_names) + 1;
  const int room = (screen.columns - margin) / std::max<int>(map.column_names.size(), 1);
  const int width = std::clamp(room, 2, std::max(kValueWidth + 2, Widest(map.column_names) + 2));
  const double largest = LargestCell(map);

  std::string text(margin, ' ');
  for (const std::string& name : map.column_names) {
    text += PadRight(" " + Clip(name, width - 1), width);
  }
  for (size_t row = 0; row < map.cells.size(); ++row) {
    absl::StripTrailingAsciiWhitespace(&text);
    absl::StrAppend(&text, "\n", PadLeft(map.row_names[row], margin - 1), " ");
    for (double cell : map.cells[row]) {
      const std::string label = width > kValueWidth + 1 ? absl::StrFormat("%.2e", cell) : "";
      text +=
          std::isnan(cell) ? Repeat(" ", width) : HeatCell(cell / largest, label, width, screen);
    }
  }
  absl::StripTrailingAsciiWhitespace(&text);
  return absl::StrCat(text, "\n\n", Repeat(" ", margin), Legend(largest, screen));
}

}  // namespace traind::terminal
