#ifndef TRAIND_COMMON_RANDOM_HEX_H_
#define TRAIND_COMMON_RANDOM_HEX_H_

#include <string>

namespace traind {

// Unguessable, so fit for ids and for tokens.
std::string RandomHex(int digits);

}  // namespace traind

#endif  // TRAIND_COMMON_RANDOM_HEX_H_
