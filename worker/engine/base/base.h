#ifndef TRAIND_WORKER_ENGINE_BASE_BASE_H_
#define TRAIND_WORKER_ENGINE_BASE_BASE_H_

#include <array>
#include <vector>

#include "absl/status/statusor.h"
#include "worker/engine/device/device.h"
#include "worker/engine/device/profiler.h"
#include "worker/engine/parallel/collectives.h"
#include "worker/plan/base_layout.h"

namespace traind::engine {

// This rank's part of the frozen base, and the means to see whole units of it. A sharded unit is
// gathered into one of two buffers while the one before it is in use, so no more ever exist.
class Base {
 public:
  // Allocates the shard, from shapes alone.
  Base(const PlanRequest& request, const Plan& plan, Device& device, Collectives& ranks,
       Profiler& profiler);

  const BaseLayout& layout() const { return layout_; }
  bool sharded() const { return sharded_; }
  int64_t resident_bytes() const { return resident_bytes_; }

  // The bytes of a unit that each rank holds, and where this rank keeps its own.
  const std::vector<Extent>& PartsOf(int unit) const { return parts_[unit]; }
  char* Resident(int unit) const { return static_cast<char*>(shard_.get()) + offsets_[unit]; }

  // Starts a pass that will use these units in this order. Every rank gives the same schedule.
  void Follow(std::vector<int> schedule);
  // The next unit of the schedule, which must be `unit`. It is valid until the next call.
  absl::StatusOr<char*> Next(int unit);
  // Takes part in the rest of the pass's gathers, as a rank without rows must.
  absl::Status FinishPass();

 private:
  absl::Status StartGather(size_t position);
  char* GatherBuffer(size_t position);

  BaseLayout layout_;
  bool sharded_;
  Device& device_;
  Collectives& ranks_;
  Profiler& profiler_;
  std::vector<std::vector<Extent>> parts_;
  std::vector<int64_t> offsets_;
  int64_t resident_bytes_ = 0;
  Buffer shard_;

  int64_t gather_bytes_ = 0;
  std::array<Buffer, 2> gather_buffers_;
  std::vector<int> schedule_;
  size_t position_ = 0;
};

}  // namespace traind::engine

#endif  // TRAIND_WORKER_ENGINE_BASE_BASE_H_
