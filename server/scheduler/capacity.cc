#include "server/scheduler/capacity.h"

#include <algorithm>

namespace traind::server {

// A worker's ranks are consecutive.
std::vector<Share> SharesOf(const Placement& placement) {
  std::vector<Share> shares;
  for (const Placement::Rank& rank : placement.ranks) {
    if (shares.empty() || shares.back().incarnation != rank.incarnation) {
      shares.push_back({.incarnation = rank.incarnation});
    }
    shares.back().slots.push_back(rank.slot.slot());
    shares.back().bytes += placement.plan.ranks(rank.slot.rank()).total_bytes();
  }
  return shares;
}

Capacity::Capacity(std::vector<WorkerView> workers) : workers_(std::move(workers)) {
  auto index = std::make_shared<std::map<std::string, size_t>>();
  for (size_t at = 0; at < workers_.size(); ++at) (*index)[workers_[at].info.incarnation()] = at;
  index_ = std::move(index);
}

WorkerView* Capacity::Find(const std::string& incarnation) {
  const auto entry = index_->find(incarnation);
  return entry == index_->end() ? nullptr : &workers_[entry->second];
}

void Capacity::StartPreparing(const std::string& incarnation) {
  if (WorkerView* worker = Find(incarnation)) ++worker->preparing;
}

void Capacity::Take(std::span<const Share> shares) { Withdraw(shares, /*hold=*/false); }
void Capacity::Hold(std::span<const Share> shares) { Withdraw(shares, /*hold=*/true); }

void Capacity::Keep(std::span<const Share> shares) {
  for (const Share& share : shares) {
    WorkerView* worker = Find(share.incarnation);
    const auto is_its = [&](int slot) { return std::ranges::count(share.slots, slot) > 0; };
    if (worker != nullptr && std::erase_if(worker->free_slots, is_its) > 0) {
      worker->reserved_bytes += share.bytes;
    }
  }
}

void Capacity::Withdraw(std::span<const Share> shares, bool hold) {
  for (const Share& share : shares) {
    WorkerView* worker = Find(share.incarnation);
    if (worker == nullptr) continue;
    std::vector<int>& free = worker->free_slots;
    const int wanted = static_cast<int>(share.slots.size());
    const int given = std::min(wanted, static_cast<int>(free.size()));
    // Any other slot stands in for one that is not free.
    std::ranges::stable_partition(
        free, [&](int slot) { return std::ranges::count(share.slots, slot) == 0; });
    free.resize(free.size() - given);
    if (hold) worker->held_slots += given;
    worker->owed_slots += wanted - given;
    worker->reserved_bytes += share.bytes;
  }
}

void Capacity::Release(std::span<const Share> shares) {
  for (const Share& share : shares) {
    WorkerView* worker = Find(share.incarnation);
    if (worker == nullptr) continue;
    worker->reserved_bytes = std::max<int64_t>(0, worker->reserved_bytes - share.bytes);
    for (const int slot : share.slots) {
      if (worker->owed_slots > 0) {
        --worker->owed_slots;
      } else if (std::ranges::count(worker->free_slots, slot) == 0) {
        worker->free_slots.push_back(slot);
      }
    }
  }
}

}  // namespace traind::server
