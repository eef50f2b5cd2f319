#include "worker/agent/ranks/idle_gangs.h"

#include <algorithm>
#include <map>
#include <thread>

#include "absl/synchronization/mutex.h"
#include "worker/agent/ranks/process.h"

namespace traind::agent {
namespace {

// A process that is stuck in a driver may never go.
constexpr absl::Duration kTimeToGo = absl::Seconds(20);

}  // namespace

struct IdleGangs::State {
  absl::Mutex mutex;
  std::map<std::string, RankProcesses> gangs ABSL_GUARDED_BY(mutex);
  int leaving ABSL_GUARDED_BY(mutex) = 0;
};

IdleGangs::IdleGangs() : state_(std::make_shared<State>()) {}

IdleGangs::~IdleGangs() {
  KeepOnly({});
  AwaitDiscarded();
}

void IdleGangs::Add(const std::string& id, RankProcesses ranks) {
  absl::MutexLock lock(state_->mutex);
  state_->gangs.emplace(id, std::move(ranks));
}

std::optional<RankProcesses> IdleGangs::Take(const std::string& id) {
  absl::MutexLock lock(state_->mutex);
  auto entry = state_->gangs.extract(id);
  if (entry.empty()) return std::nullopt;
  return std::move(entry.mapped());
}

std::set<std::string> IdleGangs::KeepOnly(const std::set<std::string>& ids) {
  std::set<std::string> kept;
  std::vector<std::string> unwanted;
  {
    absl::MutexLock lock(state_->mutex);
    for (const auto& [id, ranks] : state_->gangs) {
      if (ids.contains(id) && std::ranges::none_of(ranks.processes, &Process::HasExited)) {
        kept.insert(id);
      } else {
        unwanted.push_back(id);
      }
    }
  }
  for (const std::string& id : unwanted) {
    if (std::optional<RankProcesses> ranks = Take(id)) Discard(*std::move(ranks));
  }
  return kept;
}

void IdleGangs::Discard(RankProcesses ranks) {
  for (const auto& process : ranks.processes) process->Kill();
  absl::MutexLock lock(state_->mutex);
  std::thread([state = state_, processes = std::move(ranks.processes)]() mutable {
    processes.clear();
    absl::MutexLock gone(state->mutex);
    --state->leaving;
  }).detach();
  ++state_->leaving;
}

void IdleGangs::AwaitDiscarded() const {
  const auto gone = [this] { return state_->leaving == 0; };
  absl::MutexLock lock(state_->mutex);
  state_->mutex.AwaitWithTimeout(absl::Condition(&gone), kTimeToGo);
}

int IdleGangs::ranks() const {
  absl::MutexLock lock(state_->mutex);
  size_t count = 0;
  for (const auto& [id, ranks] : state_->gangs) count += ranks.processes.size();
  return static_cast<int>(count);
}

std::optional<int64_t> IdleGangs::bytes() const {
  absl::MutexLock lock(state_->mutex);
  if (state_->leaving > 0) return std::nullopt;
  int64_t bytes = 0;
  for (const auto& [id, ranks] : state_->gangs) {
    for (const auto& process : ranks.processes) bytes += process->PrivateBytes();
  }
  return bytes;
}

}  // namespace traind::agent
