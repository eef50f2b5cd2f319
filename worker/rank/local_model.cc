#include "worker/rank/local_model.h"

#include <iostream>

#include "absl/time/clock.h"
#include "common/bytes.h"
#include "common/status_macros.h"

namespace traind::rank {

absl::StatusOr<ModelFolder> OpenArgument(const ModelArgument& model) {
  if (model.source.empty()) return BadInput("--model is empty; give a folder or a hub id");
  std::error_code error;
  const bool hub = IsHubId(model.source) && !std::filesystem::exists(model.source, error);
  absl::Time shown = absl::Now();
  const auto progress = [&](int64_t done, int64_t total) {
    if (absl::Now() - shown < absl::Seconds(2)) return absl::OkStatus();
    shown = absl::Now();
    std::cerr << "downloaded " << FormatBytes(done) << " of " << FormatBytes(total) << "\n";
    return absl::OkStatus();
  };
  return OpenModel(hub ? model.source : std::filesystem::absolute(model.source, error).native(),
                   {.revision = model.revision, .progress = progress});
}

}  // namespace traind::rank
