#include "engine/train/run_checks.h"

#include <xxhash.h>

#include <algorithm>
#include <cmath>
#include <ranges>

#include "absl/strings/str_format.h"
#include "common/status_macros.h"
#include "engine/checks/check_reporter.h"
#include "engine/parallel/host_messages.h"

namespace traind::engine {
namespace {

constexpr size_t kProbeTokens = 13;

// In pieces, so that the host needs no second copy.
uint64_t HashOf(const Matrix& values, Device& device) {
  constexpr int64_t kPiece = 1 << 18;
  std::vector<float> host(kPiece);
  uint64_t hash = 0;
  for (int64_t first = 0; first < values.cols; first += kPiece) {
    const Matrix piece = values.Cols(first, std::min(kPiece, values.cols - first));
    device.Download(piece.data, host.data(), piece.bytes());
    hash = XXH3_64bits_withSeed(host.data(), piece.bytes(), hash);
  }
  return hash;
}

}  // namespace

absl::StatusOr<Probe> Probe::OfBase(Engine& engine, const TokenFile& rows) {
  // In a very short row, attention has nothing to choose between, and its adapters do not show.
  const int64_t longest = std::ranges::max(std::views::iota(int64_t{0}, rows.size()), {},
                                           [&](int64_t row) { return rows.length(row); });
  ASSIGN_OR_RETURN(Example example, rows.Read(longest));
  example.ids.resize(std::min(example.ids.size(), kProbeTokens));
  example.labels = example.ids;
  Probe probe;
  probe.batch_.Add(example);
  ASSIGN_OR_RETURN(const Scores scores, engine.Forward({kNoAdapter}, probe.batch_));
  probe.base_log_probs_ = scores.log_probs;
  return probe;
}

absl::StatusOr<float> Probe::ChangeBy(const Run& run) const {
  ASSIGN_OR_RETURN(const Scores scores, run.engine.Forward({run.adapter}, batch_));
  float most = 0;
  for (size_t i = 0; i < base_log_probs_.size(); ++i) {
    const float change = std::abs(scores.log_probs[i] - base_log_probs_[i]);
    if (std::isnan(change)) return change;
    most = std::max(most, change);
  }
  return most;
}

absl::Status CheckFreshAdapters(const Run& run, float change) {
  const CheckReporter reporter{run.observer, kFreshAdaptersCheck};
  // Adding zero is exact, but a GPU may then pick another product routine, which rounds otherwise.
  // So may a CPU for trained rows, which are in fp32 where the base's are not, and for DoRA, which
  // adds the residual in another order. A bf16 product then magnifies the last bit.
  const LoraConfig& lora = run.task.request.lora;
  const DType narrowest = lora.tokens.empty() && !lora.use_dora ? run.context.plan.activation_dtype
                                                                : run.context.plan.base_dtype;
  const float rounding = narrowest == DType::kF32 ? 1e-4f : 0.5f;
  if (change <= rounding) return reporter.Pass("fresh adapters leave the base's output unchanged");
  return reporter.Fail(absl::StrFormat(
      "fresh adapters must leave the base's output unchanged, but they move a token's loss by %g",
      change));
}

absl::Status CheckAdaptersEqual(const Run& run, std::string_view when) {
  const CheckReporter reporter{run.observer, kEqualAdaptersCheck};
  Device& device = run.context.device;
  const uint64_t own = HashOf(run.engine.adapter(run.adapter).values(), device);
  ASSIGN_OR_RETURN(const auto hashes, CollectFromAll(device, run.context.ranks, own));
  for (size_t rank = 1; rank < hashes.size(); ++rank) {
    if (hashes[rank] == hashes[0]) continue;
    return reporter.Fail(absl::StrFormat(
        "the adapters differ between ranks %s: their hash is %016x on rank 0 and %016x on rank %d",
        when, hashes[0], hashes[rank], rank));
  }
  return reporter.Pass(
      absl::StrFormat("the adapters' hash is %016x on every rank %s", hashes[0], when));
}

}  // namespace traind::engine
