#ifndef TRAIND_COMMON_DAEMON_LOG_H_
#define TRAIND_COMMON_DAEMON_LOG_H_

#include <string>
#include <string_view>

#include "absl/strings/str_cat.h"

namespace traind {

enum class LogLevel { kDebug, kInfo, kWarning, kError };

// Sends the log to standard error. `level` is "debug", "info", "warning" or "error".
void SetUpLog(const std::string& program, const std::string& level);

// Always writes exactly one line, whatever `text` holds.
void WriteLog(LogLevel level, std::string_view text);

template <typename... Parts>
void LogInfo(const Parts&... parts) {
  WriteLog(LogLevel::kInfo, absl::StrCat(parts...));
}

template <typename... Parts>
void LogWarning(const Parts&... parts) {
  WriteLog(LogLevel::kWarning, absl::StrCat(parts...));
}

}  // namespace traind

#endif  // TRAIND_COMMON_DAEMON_LOG_H_
