#ifndef TRAIND_CLIENT_TERMINAL_LIVE_REGION_H_
#define TRAIND_CLIENT_TERMINAL_LIVE_REGION_H_

#include <cstdio>
#include <string>
#include <string_view>
#include <vector>

namespace traind::terminal {

// Lines at the foot of a terminal that are redrawn in place. The cursor is never hidden, so a
// killed program leaves the terminal usable.
class LiveRegion {
 public:
  explicit LiveRegion(std::FILE* stream) : stream_(stream) {}

  // Replaces the region with `lines`, cut to the window. `above` is printed first, and stays.
  void Draw(const std::vector<std::string>& lines, std::string_view above = "");

 private:
  std::FILE* stream_;
  std::vector<std::string> drawn_;
};

}  // namespace traind::terminal

#endif  // TRAIND_CLIENT_TERMINAL_LIVE_REGION_H_
