#include "client/terminal/screen.h"

#include <sys/ioctl.h>
#include <unistd.h>

#include <cstdlib>

#include "absl/strings/str_cat.h"
#include "absl/strings/string_view.h"

namespace traind::terminal {

Screen Screen::Of(std::FILE* stream) {
  const auto variable = [](const char* name) { return absl::NullSafeStringView(getenv(name)); };
  if (!isatty(fileno(stream)) || variable("TERM") == "dumb") return {};
  winsize size{};
  ioctl(fileno(stream), TIOCGWINSZ, &size);
  return {.interactive = true,
          .colour = variable("NO_COLOR").empty(),
          .columns = size.ws_col > 0 ? size.ws_col : 80,
          .rows = size.ws_row > 0 ? size.ws_row : 24};
}

std::string Screen::Paint(Style style, std::string_view text) const {
  if (!colour || text.empty()) return std::string(text);
  return absl::StrCat("\x1b[", static_cast<int>(style), "m", text, "\x1b[0m");
}

void Write(std::FILE* stream, std::string_view text) {
  std::fwrite(text.data(), 1, text.size(), stream);
  std::fflush(stream);
}

}  // namespace traind::terminal
