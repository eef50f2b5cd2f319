#include "client/views/comparison.h"

#include <algorithm>
#include <cmath>
#include <functional>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "client/views/sweep.h"
#include "job/report/trials.h"

namespace traind::views {
namespace {

using report::Point;
using Curve = std::vector<Point>;

constexpr size_t kCurvesDrawn = 9;
constexpr int kHeight = 12;
constexpr int kMargin = 10;

struct Extent {
  int64_t last_step = 0;
  double low = INFINITY;
  double high = -INFINITY;

  void Add(const Curve& curve) {
    for (const Point& point : curve) {
      last_step = std::max(last_step, point.step);
      low = std::min(low, point.value);
      high = std::max(high, point.value);
    }
  }
};

void Trace(const Curve& curve, char mark, const Extent& extent, std::vector<std::string>& rows) {
  const auto width = std::ssize(rows.front());
  const auto column = [&](const Point& point) {
    return point.step * (width - 1) / std::max<int64_t>(extent.last_step, 1);
  };
  for (size_t index = 0; index < curve.size(); ++index) {
    const Point &from = curve[index > 0 ? index - 1 : 0], &to = curve[index];
    const int64_t first = column(from), last = column(to);
    for (int64_t x = std::min(first + 1, last); x <= last && x < width; ++x) {
      const double value =
          std::lerp(from.value, to.value, last > first ? 1.0 * (x - first) / (last - first) : 1.0);
      if (value < extent.low || value > extent.high) continue;
      const double share = (extent.high - value) / std::max(extent.high - extent.low, 1e-30);
      rows[std::lround(share * (kHeight - 1))][x] = mark;
    }
  }
}

// A run that failed has no say in the scale.
std::string Overlay(std::string_view title, const std::vector<report::Run>& ranked,
                    const std::function<Curve(const report::Run&)>& curve_of,
                    const Screen& screen) {
  std::vector<Curve> curves;
  Extent extent;
  for (size_t index = 0; index < std::min(ranked.size(), kCurvesDrawn); ++index) {
    curves.push_back(curve_of(ranked[index]));
    const bool failed = ranked[index].job().state() == v1::JOB_STATE_FAILED;
    if (!failed || extent.last_step == 0) extent.Add(curves.back());
  }
  if (extent.last_step == 0) return "";
  const int width = std::clamp(screen.columns - kMargin - 2, 10, 70);
  std::vector<std::string> rows(kHeight, std::string(width, ' '));
  for (size_t rank = curves.size(); rank > 0; --rank) {
    Trace(curves[rank - 1], static_cast<char>('0' + rank), extent, rows);
  }
  std::string text = absl::StrCat("\n", screen.Paint(Style::kDim, title), "\n");
  for (int y = 0; y < kHeight; ++y) {
    const bool edge = y == 0 || y == kHeight - 1;
    const std::string label =
        edge ? absl::StrFormat("%.5g", y == 0 ? extent.high : extent.low) : "";
    absl::StrAppend(&text, terminal::PadLeft(label, kMargin - 1), " │",
                    absl::StripTrailingAsciiWhitespace(rows[y]), "\n");
  }
  return absl::StrCat(text, terminal::PadLeft("step", kMargin - 1), "  0",
                      terminal::PadLeft(absl::StrCat(extent.last_step), width - 1), "\n");
}

}  // namespace

std::string Comparison(const std::vector<report::Run>& ranked, Metric metric,
                       const Screen& screen) {
  std::vector<v1::Trial> standings;
  for (const report::Run& run : ranked) standings.push_back(run.standing());
  std::string text = RankingTable(standings, screen);
  const auto evaluations = [](Metric figure) {
    return [figure](const report::Run& run) { return run.evaluations(figure); };
  };
  if (metric != Metric::kLoss)
    text += Overlay(LabelOf(metric) + ", by rank", ranked, evaluations(metric), screen);
  return absl::StrCat(
      text, Overlay("evaluation loss, by rank", ranked, evaluations(Metric::kLoss), screen),
      Overlay("training loss, by rank", ranked, &report::Run::loss, screen));
}

}  // namespace traind::views
