#include "worker/engine/base/base.h"

#include "common/status_macros.h"
#include "worker/plan/footprint.h"

namespace traind::engine {

Base::Base(const PlanRequest& request, const Plan& plan, Device& device, Collectives& ranks,
           Profiler& profiler)
    : layout_(request.model, plan.base_dtype, request.device),
      sharded_(plan.sharded()),
      device_(device),
      ranks_(ranks),
      profiler_(profiler) {
  for (const Unit& unit : layout_.units()) {
    parts_.push_back(sharded_ ? SplitUnit(unit.bytes, plan.shares)
                              : std::vector<Extent>(ranks.size(), {0, unit.bytes}));
    offsets_.push_back(resident_bytes_);
    resident_bytes_ += RoundUp(parts_.back()[ranks.rank()].size, kUnitAlignment);
  }
  shard_ = device.Allocate(resident_bytes_);
  if (sharded_) gather_bytes_ = GatherBufferBytes(layout_, plan.shares);
}

void Base::Follow(std::vector<int> schedule) {
  schedule_ = std::move(schedule);
  position_ = 0;
  // Not before the first pass, so that loading needs room for the shard alone.
  for (Buffer& buffer : gather_buffers_) {
    if (sharded_ && buffer == nullptr) buffer = device_.Allocate(gather_bytes_);
  }
}

char* Base::GatherBuffer(size_t position) {
  return static_cast<char*>(gather_buffers_[position % 2].get());
}

absl::Status Base::StartGather(size_t position) {
  if (position == schedule_.size()) return absl::OkStatus();
  const int unit = schedule_[position];
  return ranks_.StartGather(Resident(unit), parts_[unit], GatherBuffer(position));
}

absl::StatusOr<char*> Base::Next(int unit) {
  if (position_ == schedule_.size() || schedule_[position_] != unit) {
    return absl::InternalError(absl::StrCat("unit ", unit, " of the base is out of its turn"));
  }
  const size_t position = position_++;
  if (!sharded_) return Resident(unit);
  RETURN_IF_ERROR(profiler_.Wait("Waiting: gather", [&] {
    if (position == 0) RETURN_IF_ERROR(StartGather(0));
    RETURN_IF_ERROR(ranks_.FinishGather());
    return StartGather(position + 1);
  }));
  return GatherBuffer(position);
}

absl::Status Base::FinishPass() {
  while (position_ < schedule_.size()) RETURN_IF_ERROR(Next(schedule_[position_]).status());
  return absl::OkStatus();
}

}  // namespace traind::engine
