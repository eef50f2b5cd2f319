#ifndef TRAIND_COMMON_PRINTABLE_H_
#define TRAIND_COMMON_PRINTABLE_H_

#include <string>
#include <string_view>

namespace traind {

// Makes anyone's text safe to show on one line: control characters, marks that reorder text and
// bytes that are not UTF-8 become visible escapes such as \n and \x1b.
std::string Printable(std::string_view text);
// The same, but line breaks stay.
std::string PrintableLines(std::string_view text);

}  // namespace traind

#endif  // TRAIND_COMMON_PRINTABLE_H_
