#ifndef TRAIND_ENGINE_CHECKS_CHECK_REPORTER_H_
#define TRAIND_ENGINE_CHECKS_CHECK_REPORTER_H_

#include <string>

#include "absl/status/status.h"
#include "engine/reports.h"

namespace traind::engine {

// The names under which summary.json records the checks.
inline constexpr char kKernelsCheck[] = "kernels";
inline constexpr char kWeightsCheck[] = "weights";
inline constexpr char kLoadMemoryCheck[] = "load_memory";
inline constexpr char kFreshAdaptersCheck[] = "fresh_adapters";
inline constexpr char kEqualAdaptersCheck[] = "adapters_equal";
inline constexpr char kTokensCheck[] = "tokens_learned";
inline constexpr char kFirstLossCheck[] = "first_loss";
inline constexpr char kFiniteCheck[] = "finite";
inline constexpr char kGuardsCheck[] = "guards";
inline constexpr char kKeepBestCheck[] = "keep_best";
inline constexpr char kExportCheck[] = "export";
inline constexpr char kMergedExportCheck[] = "merged_export";
inline constexpr char kGgufExportCheck[] = "gguf_export";

// Reports how a check came out. Each call gives the status with which the job goes on, or stops.
struct CheckReporter {
  absl::Status Pass(const std::string& detail) const {
    observer.OnCheck({name, Check::Outcome::kPassed, detail});
    return absl::OkStatus();
  }
  absl::Status Warn(const std::string& detail) const {
    observer.OnCheck({name, Check::Outcome::kWarned, detail});
    return absl::OkStatus();
  }
  absl::Status Fail(const std::string& detail) const {
    observer.OnCheck({name, Check::Outcome::kFailed, detail});
    return absl::DataLossError(detail);
  }

  Observer& observer;
  const char* name;
};

}  // namespace traind::engine

#endif  // TRAIND_ENGINE_CHECKS_CHECK_REPORTER_H_
