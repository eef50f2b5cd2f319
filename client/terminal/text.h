#ifndef TRAIND_CLIENT_TERMINAL_TEXT_H_
#define TRAIND_CLIENT_TERMINAL_TEXT_H_

#include <string>
#include <string_view>

namespace traind::terminal {

// Makes anyone's text safe to show on one line: control characters, marks that reorder text and
// bytes that are not UTF-8 become visible escapes such as \n and \x1b.
std::string Printable(std::string_view text);
// The same, but line breaks stay.
std::string PrintableLines(std::string_view text);

// The rest take printable text, which may hold our own colour sequences.

// In columns.
int Width(std::string_view text);
// Cuts text that is wider than `width`, and ends it with an ellipsis.
std::string Clip(std::string_view text, int width);
std::string PadRight(std::string_view text, int width);
std::string PadLeft(std::string_view text, int width);

}  // namespace traind::terminal

#endif  // TRAIND_CLIENT_TERMINAL_TEXT_H_
