#include "common/daemon/log.h"

#include <spdlog/sinks/stdout_color_sinks.h>
#include <spdlog/spdlog.h>

#include "absl/log/globals.h"
#include "common/printable.h"

namespace traind {

void SetUpLog(const std::string& program, const std::string& level) {
  spdlog::set_default_logger(spdlog::stderr_color_mt(program));
  spdlog::set_pattern("%Y-%m-%dT%H:%M:%S.%eZ %^%l%$ %n: %v", spdlog::pattern_time_type::utc);
  spdlog::set_level(spdlog::level::from_str(level));
  // gRPC would note each failed handshake. GRPC_VERBOSITY overrides this.
  if (level != "debug") absl::SetMinLogLevel(absl::LogSeverityAtLeast::kError);
}

void WriteLog(LogLevel level, std::string_view text) {
  constexpr spdlog::level::level_enum kLevels[] = {spdlog::level::debug, spdlog::level::info,
                                                   spdlog::level::warn, spdlog::level::err};
  spdlog::default_logger_raw()->log(kLevels[static_cast<int>(level)], Printable(text));
}

}  // namespace traind
