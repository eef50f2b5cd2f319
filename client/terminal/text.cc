#include "client/terminal/text.h"

#include <algorithm>
#include <clocale>
#include <cwchar>

namespace traind::terminal {
namespace {

// Makes the C library read UTF-8 on this thread, whatever the user's locale.
class Utf8Scope {
 public:
  Utf8Scope() {
    static const locale_t utf8 = newlocale(LC_CTYPE_MASK, "C.UTF-8", nullptr);
    previous_ = uselocale(utf8);
  }
  ~Utf8Scope() { uselocale(previous_); }

 private:
  locale_t previous_;
};

// A character or a colour sequence.
struct Glyph {
  size_t bytes;
  int width;
};

Glyph FirstGlyph(std::string_view text) {
  if (text.front() == '\x1b') return {std::min(text.find('m'), text.size() - 1) + 1, 0};
  wchar_t code = 0;
  std::mbstate_t state{};
  const size_t bytes = std::mbrtowc(&code, text.data(), text.size(), &state);
  if (bytes == 0 || bytes > text.size()) return {1, 1};
  const int width = wcwidth(code);
  return {bytes, width < 0 ? 1 : width};
}

}  // namespace

int Width(std::string_view text) {
  const Utf8Scope utf8;
  int width = 0;
  while (!text.empty()) {
    const Glyph glyph = FirstGlyph(text);
    width += glyph.width;
    text.remove_prefix(glyph.bytes);
  }
  return width;
}

std::string Clip(std::string_view text, int width) {
  if (Width(text) <= width) return std::string(text);
  if (width <= 0) return "";
  const Utf8Scope utf8;
  size_t end = 0;
  for (int room = width - 1;;) {
    const Glyph glyph = FirstGlyph(text.substr(end));
    room -= glyph.width;
    if (room < 0) break;
    end += glyph.bytes;
  }
  const std::string kept(text.substr(0, end));
  return kept + (kept.find('\x1b') == std::string::npos ? "…" : "…\x1b[0m");
}

std::string PadRight(std::string_view text, int width) {
  return std::string(text) + std::string(std::max(0, width - Width(text)), ' ');
}

std::string PadLeft(std::string_view text, int width) {
  return std::string(std::max(0, width - Width(text)), ' ') + std::string(text);
}

}  // namespace traind::terminal
