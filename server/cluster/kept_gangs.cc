#include "server/cluster/kept_gangs.h"

#include <algorithm>
#include <ranges>

#include "common/rpc/timestamp.h"
#include "server/cluster/kept_gang.h"

namespace traind::server {

std::vector<std::string> KeptGangs::Ids() const {
  std::vector<std::string> ids;
  for (const auto& gang : gangs_) {
    if (!gang->gone()) ids.push_back(gang->id());
  }
  return ids;
}

std::string KeptGangs::Take(const WarmGang& wanted) {
  for (const auto& gang : gangs_) {
    if (gang->warm()->IsSameAs(wanted) && gang->Take()) return gang->id();
  }
  return "";
}

void KeptGangs::Admit(const v1::RunTask& run, std::shared_ptr<KeptGang> kept) {
  std::erase_if(gangs_, [&](const auto& gang) { return gang->id() == run.take_gang(); });
  const auto is_needed = [&](int slot) {
    return std::ranges::count(run.ranks(), slot, &v1::RankSlot::slot) > 0;
  };
  for (const auto& gang : gangs_) {
    if (std::ranges::any_of(gang->warm()->SlotsOn(incarnation_), is_needed)) gang->Evict();
  }
  if (kept != nullptr) gangs_.push_back(std::move(kept));
}

void KeptGangs::ShrinkTo(int64_t bytes) {
  for (const auto& gang : gangs_ | std::views::reverse) {
    if (!gang->expiry()) continue;
    const int64_t held = gang->warm()->BytesOn(incarnation_);
    if (held > bytes) {
      gang->Evict();
    } else {
      bytes -= held;
    }
  }
}

void KeptGangs::Expire(absl::Time now) {
  for (const auto& gang : gangs_) {
    if (now >= gang->expiry().value_or(absl::InfiniteFuture())) gang->Evict();
  }
  std::erase_if(gangs_, [](const auto& gang) { return gang->gone(); });
}

void KeptGangs::Evict(const std::string& id) {
  for (const auto& gang : gangs_) {
    if (gang->id() == id) gang->Evict();
  }
}

void KeptGangs::EvictAll() {
  for (const auto& gang : gangs_) gang->Evict();
}

void KeptGangs::AddTo(WorkerView& view) const {
  for (const auto& gang : gangs_) {
    if (!gang->expiry()) continue;
    view.warm_gangs.push_back(gang->warm());
    const std::vector<int> slots = gang->warm()->SlotsOn(incarnation_);
    std::ranges::stable_partition(view.free_slots,
                                  [&](int slot) { return std::ranges::count(slots, slot) == 0; });
  }
}

void KeptGangs::AddTo(v1::Worker& worker) const {
  for (const auto& gang : gangs_) {
    const std::optional<absl::Time> expiry = gang->expiry();
    if (!expiry) continue;
    const WarmGang& warm = *gang->warm();
    v1::WarmGang& out = *worker.add_warm_gangs();
    out.set_model(warm.model.source());
    out.set_ranks(static_cast<int>(warm.placement.ranks.size()));
    out.set_slots(static_cast<int>(warm.SlotsOn(incarnation_).size()));
    out.set_memory_bytes(warm.BytesOn(incarnation_));
    *out.mutable_expire_time() = ToTimestamp(*expiry);
  }
}

}  // namespace traind::server
