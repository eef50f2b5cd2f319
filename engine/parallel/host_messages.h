#ifndef TRAIND_ENGINE_PARALLEL_HOST_MESSAGES_H_
#define TRAIND_ENGINE_PARALLEL_HOST_MESSAGES_H_

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "engine/device/device.h"
#include "engine/parallel/collectives.h"

// Small exchanges between ranks, outside the step, of values that lie on the host.
namespace traind::engine {

// Replaces every rank's `bytes` by rank 0's.
absl::Status ShareFromFirst(Device& device, Collectives& ranks, std::span<std::byte> bytes);

// Fills `all` with every rank's `own`, by rank. Those are of one size.
absl::Status CollectFromAll(Device& device, Collectives& ranks, std::span<const std::byte> own,
                            std::span<std::byte> all);
// Every rank's `value`, by rank.
absl::StatusOr<std::vector<uint64_t>> CollectFromAll(Device& device, Collectives& ranks,
                                                     uint64_t value);

// Replaces each of `values` by its sum over the ranks, with the same bits on all.
absl::Status SumOverRanks(Device& device, Collectives& ranks, std::span<double> values);

// The bytes a second at which this rank receives a gather; 0 where it is alone.
absl::StatusOr<double> MeasureTransport(Device& device, Collectives& ranks);

}  // namespace traind::engine

#endif  // TRAIND_ENGINE_PARALLEL_HOST_MESSAGES_H_
