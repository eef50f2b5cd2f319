#ifndef TRAIND_ENGINE_PARALLEL_HOST_MESSAGES_H_
#define TRAIND_ENGINE_PARALLEL_HOST_MESSAGES_H_

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "engine/device/device.h"
#include "engine/parallel/collectives.h"

// Small exchanges between ranks, of values that lie on the host.
namespace traind::engine {

// Replaces every rank's `bytes` by rank 0's.
absl::Status ShareFromFirst(Device& device, Collectives& ranks, std::span<std::byte> bytes);

// Fills `all` with every rank's `own`, by rank. Those are of one size.
absl::Status CollectFromAll(Device& device, Collectives& ranks, std::span<const std::byte> own,
                            std::span<std::byte> all);
// Every rank's `value`, by rank.
absl::StatusOr<std::vector<uint64_t>> CollectFromAll(Device& device, Collectives& ranks,
                                                     uint64_t value);

// Sums over the ranks. It keeps its buffers, since a GPU's allocations are too slow for each step.
class RankSums {
 public:
  RankSums(Device& device, Collectives& ranks) : device_(device), ranks_(ranks) {}

  // Replaces each of `values` by its sum, with the same bits on all ranks.
  absl::Status Sum(std::span<double> values);

 private:
  Device& device_;
  Collectives& ranks_;
  Buffer own_, all_;
  int64_t capacity_ = 0;
};

// The bytes a second at which this rank receives a gather; 0 where it is alone.
absl::StatusOr<double> MeasureTransport(Device& device, Collectives& ranks);

}  // namespace traind::engine

#endif  // TRAIND_ENGINE_PARALLEL_HOST_MESSAGES_H_
