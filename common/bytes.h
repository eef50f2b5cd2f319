#ifndef TRAIND_COMMON_BYTES_H_
#define TRAIND_COMMON_BYTES_H_

#include <cstdint>
#include <string>

#include "absl/strings/str_format.h"

namespace traind {

inline constexpr int64_t kKiB = 1024;
inline constexpr int64_t kMiB = 1024 * kKiB;
inline constexpr int64_t kGiB = 1024 * kMiB;

constexpr int64_t CeilDiv(int64_t value, int64_t divisor) {
  return (value + divisor - 1) / divisor;
}
constexpr int64_t RoundUp(int64_t value, int64_t unit) { return CeilDiv(value, unit) * unit; }

// A range of bytes.
struct Extent {
  int64_t offset = 0;
  int64_t size = 0;

  int64_t end() const { return offset + size; }
};

// Such as "270 MiB" or "14.96 GiB".
inline std::string FormatBytes(int64_t bytes) {
  const auto value = static_cast<double>(bytes);
  if (bytes >= kGiB) return absl::StrFormat("%.2f GiB", value / kGiB);
  if (bytes >= kMiB) return absl::StrFormat("%.0f MiB", value / kMiB);
  if (bytes >= kKiB) return absl::StrFormat("%.0f KiB", value / kKiB);
  return absl::StrFormat("%d B", bytes);
}

}  // namespace traind

#endif  // TRAIND_COMMON_BYTES_H_
