#include "common/printable.h"

#include <bit>
#include <cstdint>

#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"

namespace traind {
namespace {

struct Character {
  // Negative for a byte that is not UTF-8.
  int32_t code;
  size_t bytes;
};

Character FirstCharacter(std::string_view text) {
  constexpr Character kInvalid = {-1, 1};
  constexpr int32_t kLeastOfLength[] = {0, 0, 0x80, 0x800, 0x10000};
  const auto lead = static_cast<uint8_t>(text.front());
  const size_t bytes = std::countl_one(lead);
  if (bytes == 0) return {lead, 1};
  if (bytes == 1 || bytes > 4 || bytes > text.size()) return kInvalid;
  int32_t code = lead & (0x7f >> bytes);
  for (const char next : text.substr(1, bytes - 1)) {
    if ((next & 0xc0) != 0x80) return kInvalid;
    code = code << 6 | (next & 0x3f);
  }
  const bool surrogate = code >= 0xd800 && code <= 0xdfff;
  if (code < kLeastOfLength[bytes] || code > 0x10ffff || surrogate) return kInvalid;
  return {code, bytes};
}

bool IsUnsafe(int32_t code) {
  const bool control = code < 0x20 || (code >= 0x7f && code <= 0x9f);
  const bool reorders = (code >= 0x2028 && code <= 0x202e) || (code >= 0x2066 && code <= 0x2069);
  return control || reorders;
}

std::string Escape(int32_t code, uint8_t first_byte) {
  if (code == '\n') return "\\n";
  if (code == '\r') return "\\r";
  if (code == '\t') return "\\t";
  return code < 0x80 ? absl::StrFormat("\\x%02x", first_byte) : absl::StrFormat("\\u%04x", code);
}

}  // namespace

std::string Printable(std::string_view text) {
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

}  // namespace traind
