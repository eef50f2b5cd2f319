#ifndef TRAIND_COMMON_ADDRESS_H_
#define TRAIND_COMMON_ADDRESS_H_

#include <string>

#include "absl/status/status.h"

namespace traind {

// Whether `address` is HOST:PORT or, where that is allowed, unix:PATH.
absl::Status CheckAddress(const std::string& address, bool allow_unix);
// Whether only this machine can reach it: 127.0.0.0/8, [::1], localhost or unix:PATH. No name is
// looked up.
bool IsLoopback(const std::string& address);
// Puts the port that was bound into a HOST:PORT, whose own may be 0.
std::string WithPort(const std::string& address, int port);

}  // namespace traind

#endif  // TRAIND_COMMON_ADDRESS_H_
