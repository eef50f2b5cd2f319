#ifndef TRAIND_CLIENT_TERMINAL_UNITS_H_
#define TRAIND_CLIENT_TERMINAL_UNITS_H_

#include <cstdint>
#include <string>
#include <string_view>

namespace traind::terminal {

// Such as "12,473".
std::string FormatCount(int64_t count);
// Such as "1 rank" or "2 ranks".
std::string Plural(int64_t count, std::string_view noun);
// Such as "35ms", "4.2s", "3m07s" or "2h05m".
std::string FormatSeconds(double seconds);

}  // namespace traind::terminal

#endif  // TRAIND_CLIENT_TERMINAL_UNITS_H_
