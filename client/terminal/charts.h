#ifndef TRAIND_CLIENT_TERMINAL_CHARTS_H_
#define TRAIND_CLIENT_TERMINAL_CHARTS_H_

#include <span>
#include <string>
#include <vector>

#include "client/terminal/screen.h"

namespace traind::terminal {

std::string ProgressBar(double fraction, int width, const Screen& screen);

// One column for each value, or for the mean of several where there are more than `width`.
std::string Sparkline(std::span<const double> values, int width);

struct HeatMap {
  std::vector<std::string> column_names;
  std::vector<std::string> row_names;
  // By row, then column. NaN is an empty cell.
  std::vector<std::vector<double>> cells;
};

// Shades each cell from zero to the largest value, and adds a legend. Cells also show their
// values where the screen is wide enough.
std::string Draw(const HeatMap& map, const Screen& screen);

}  // namespace traind::terminal

#endif  // TRAIND_CLIENT_TERMINAL_CHARTS_H_
