#ifndef TRAIND_CLIENT_TERMINAL_SCREEN_H_
#define TRAIND_CLIENT_TERMINAL_SCREEN_H_

#include <cstdio>
#include <string>
#include <string_view>

namespace traind::terminal {

// The values are those of the terminal's "select graphic rendition" sequence.
enum class Style { kBold = 1, kDim = 2, kRed = 31, kGreen = 32, kYellow = 33, kCyan = 36 };

// What an output stream can show. The default is a pipe.
struct Screen {
  // As it is now: a window can be resized.
  static Screen Of(std::FILE* stream);

  std::string Paint(Style style, std::string_view text) const;

  bool interactive = false;
  bool colour = false;
  int columns = 100;
  int rows = 24;
};

// Writes and flushes, so that results and progress keep their order.
void Write(std::FILE* stream, std::string_view text);

}  // namespace traind::terminal

#endif  // TRAIND_CLIENT_TERMINAL_SCREEN_H_
