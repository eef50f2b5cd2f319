#include "client/terminal/text.h"

#include <algorithm>
#include <clocale>
#include <cstdint>
#include <cwchar>

#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"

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

struct Character {
  // Negative for a byte that is not UTF-8.
  int32_t code;
  size_t bytes;
};

Character FirstCharacter(std::string_view text) {
  wchar_t code = 0;
  std::mbstate_t state{};
  const size_t bytes = std::mbrtowc(&code, text.data(), text.size(), &state);
  if (bytes > 4 || code > 0x10ffff) return {-1, 1};
  return {code, std::max<size_t>(bytes, 1)};
}

bool IsUnsafe(int32_t code) {
  const bool control = code < 0x20 || (code >= 0x7f && code <= 0x9f);
  const bool reorders = (code >= 0x2028 && code <= 0x202e) || (code >= 0x2066 && code <= 0x2069);
  return control || reorders;
}

std::string Escape(int32_t code, unsigned char first_byte) {
  if (code == '\n') return "\\n";
  if (code == '\r') return "\\r";
  if (code == '\t') return "\\t";
  return code < 0x80 ? absl::StrFormat("\\x%02x", first_byte) : absl::StrFormat("\\u%04x", code);
}

// A character or a colour sequence.
struct Glyph {
  size_t bytes;
  int width;
};

Glyph FirstGlyph(std::string_view text) {
  if (text.front() == '\x1b') return {std::min(text.find('m'), text.size() - 1) + 1, 0};
  const Character character = FirstCharacter(text);
  const int width = wcwidth(character.code);
  return {character.bytes, width < 0 ? 1 : width};
}

}  // namespace

std::string Printable(std::string_view text) {
  const Utf8Scope utf8;
  std::string shown;
  while (!text.empty()) {
    const auto [code, bytes] = FirstCharacter(text);
    shown += IsUnsafe(code) ? Escape(code, text.front()) : std::string(text.substr(0, bytes));
    text.remove_prefix(bytes);
  }
  return shown;
}

std::string PrintableLines(std::string_view text) {
  return absl::StrJoin(absl::StrSplit(text, '\n'), "\n",
                       [](std::string* out, std::string_view line) { *out += Printable(line); });
}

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
