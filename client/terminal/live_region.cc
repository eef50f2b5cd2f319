#include "client/terminal/live_region.h"

#include "absl/strings/str_cat.h"
#include "client/terminal/screen.h"
#include "client/terminal/text.h"

namespace traind::terminal {

void LiveRegion::Draw(const std::vector<std::string>& lines, std::string_view above) {
  const Screen screen = Screen::Of(stream_);
  // A line that wraps or scrolls away could not be erased again.
  std::vector<std::string> fitted;
  for (const std::string& line : lines) {
    if (std::ssize(fitted) + 1 < screen.rows) fitted.push_back(Clip(line, screen.columns - 1));
  }
  if (fitted == drawn_ && above.empty()) return;

  std::string frame = drawn_.empty() ? "" : absl::StrCat("\r\x1b[", drawn_.size(), "A\x1b[J");
  frame += above;
  for (const std::string& line : fitted) absl::StrAppend(&frame, line, "\n");
  Write(stream_, frame);
  drawn_ = std::move(fitted);
}

}  // namespace traind::terminal
