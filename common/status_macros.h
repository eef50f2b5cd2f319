#ifndef TRAIND_COMMON_STATUS_MACROS_H_
#define TRAIND_COMMON_STATUS_MACROS_H_

#include <string_view>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"

// Throughout the project, kInvalidArgument means that the user's input is at fault: it is never
// retried, and trainctl exits 2. Its message gives the place, the cause and the cure.

#define RETURN_IF_ERROR(...)                                   \
  do {                                                         \
    if (absl::Status status_ = (__VA_ARGS__); !status_.ok()) { \
      return status_;                                          \
    }                                                          \
  } while (false)

#define TRAIND_JOIN_INNER(a, b) a##b
#define TRAIND_JOIN(a, b) TRAIND_JOIN_INNER(a, b)
#define TRAIND_ASSIGN_OR_RETURN(result, target, ...)   \
  auto result = (__VA_ARGS__);                         \
  if (!result.ok()) return std::move(result).status(); \
  target = *std::move(result)
#define ASSIGN_OR_RETURN(target, ...) \
  TRAIND_ASSIGN_OR_RETURN(TRAIND_JOIN(result_, __LINE__), target, __VA_ARGS__)

namespace traind {

template <typename... Parts>
absl::Status BadInput(const Parts&... parts) {
  return absl::InvalidArgumentError(absl::StrCat(parts...));
}

// Puts `place` in front of an error's message.
inline absl::Status At(std::string_view place, const absl::Status& status) {
  if (status.ok()) return status;
  absl::Status placed(status.code(), absl::StrCat(place, ": ", status.message()));
  status.ForEachPayload(
      [&](std::string_view type, const absl::Cord& payload) { placed.SetPayload(type, payload); });
  return placed;
}

}  // namespace traind

#endif  // TRAIND_COMMON_STATUS_MACROS_H_
