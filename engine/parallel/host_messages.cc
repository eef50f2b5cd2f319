#include "engine/parallel/host_messages.h"

#include <algorithm>

#include "common/status_macros.h"
#include "engine/device/profiler.h"

namespace traind::engine {
namespace {

absl::Status GatherEqual(Collectives& ranks, const void* part, int64_t size, void* whole) {
  std::vector<Extent> parts(ranks.size());
  for (int rank = 0; rank < ranks.size(); ++rank) parts[rank] = {rank * size, size};
  RETURN_IF_ERROR(ranks.StartGather(part, parts, whole));
  return ranks.FinishGather();
}

}  // namespace

absl::Status ShareFromFirst(Device& device, Collectives& ranks, std::span<std::byte> bytes) {
  const Buffer buffer = device.Allocate(std::ssize(bytes));
  device.Upload(bytes.data(), buffer.get(), std::ssize(bytes));
  RETURN_IF_ERROR(ranks.Broadcast(buffer.get(), std::ssize(bytes)));
  device.Download(buffer.get(), bytes.data(), std::ssize(bytes));
  return absl::OkStatus();
}

absl::Status CollectFromAll(Device& device, Collectives& ranks, std::span<const std::byte> own,
                            std::span<std::byte> all) {
  std::ranges::copy(own, all.begin());
  if (ranks.size() == 1) return absl::OkStatus();
  const Buffer part = device.Allocate(std::ssize(own)), whole = device.Allocate(std::ssize(all));
  device.Upload(own.data(), part.get(), std::ssize(own));
  RETURN_IF_ERROR(GatherEqual(ranks, part.get(), std::ssize(own), whole.get()));
  device.Download(whole.get(), all.data(), std::ssize(all));
  return absl::OkStatus();
}

absl::StatusOr<std::vector<uint64_t>> CollectFromAll(Device& device, Collectives& ranks,
                                                     uint64_t value) {
  std::vector<uint64_t> values(ranks.size());
  RETURN_IF_ERROR(CollectFromAll(device, ranks, std::as_bytes(std::span(&value, 1)),
                                 std::as_writable_bytes(std::span(values))));
  return values;
}

absl::Status RankSums::Sum(std::span<double> values) {
  if (ranks_.size() == 1) return absl::OkStatus();
  const auto bytes = static_cast<int64_t>(values.size_bytes());
  if (bytes > capacity_) {
    own_ = device_.Allocate(bytes);
    all_ = device_.Allocate(bytes * ranks_.size());
    capacity_ = bytes;
  }
  std::vector<double> all(values.size() * ranks_.size());
  device_.Upload(values.data(), own_.get(), bytes);
  RETURN_IF_ERROR(GatherEqual(ranks_, own_.get(), bytes, all_.get()));
  device_.Download(all_.get(), all.data(), bytes * ranks_.size());
  std::ranges::fill(values, 0);
  for (size_t i = 0; i < all.size(); ++i) values[i % values.size()] += all[i];
  return absl::OkStatus();
}

absl::StatusOr<double> MeasureTransport(Device& device, Collectives& ranks) {
  if (ranks.size() == 1) return 0;
  const int64_t whole = device.kind() == DeviceKind::kCpu ? 8 * kMiB : 128 * kMiB;
  const int64_t part = RoundUp(whole / ranks.size(), 256);
  const Buffer mine = device.Allocate(part), all = device.Allocate(part * ranks.size());
  double best = 0;
  // The first also makes the connections.
  for (int attempt = 0; attempt < 4; ++attempt) {
    const Stopwatch watch;
    RETURN_IF_ERROR(GatherEqual(ranks, mine.get(), part, all.get()));
    device.Synchronize();
    best = std::max(best, static_cast<double>(part * (ranks.size() - 1)) / watch.seconds());
  }
  return best;
}

}  // namespace traind::engine
