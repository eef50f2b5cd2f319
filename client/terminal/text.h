#ifndef TRAIND_CLIENT_TERMINAL_TEXT_H_
#define TRAIND_CLIENT_TERMINAL_TEXT_H_

#include <string>
#include <string_view>

// These take text that is printable (see common/printable.h), but for our own colour sequences.
namespace traind::terminal {

// In columns.
int Width(std::string_view text);
// Cuts text that is wider than `width`, and ends it with an ellipsis.
std::string Clip(std::string_view text, int width);
std::string PadRight(std::string_view text, int width);
std::string PadLeft(std::string_view text, int width);

}  // namespace traind::terminal

#endif  // TRAIND_CLIENT_TERMINAL_TEXT_H_
