#ifndef TRAIND_SERVER_CLUSTER_KEPT_GANG_H_
#define TRAIND_SERVER_CLUSTER_KEPT_GANG_H_

#include <atomic>
#include <memory>
#include <optional>
#include <string>

#include "server/cluster/gang.h"
#include "server/scheduler/warm_gang.h"

namespace traind::server {

// The order to keep a run's ranks, from its launch until they are taken, evicted or too old. All of
// their workers share one. Thread-safe.
class KeptGang {
 public:
  KeptGang(WarmGang warm, std::shared_ptr<const Gang> run, absl::Duration keep)
      : warm_(std::make_shared<const WarmGang>(std::move(warm))),
        run_(std::move(run)),
        keep_(keep) {}

  const std::string& id() const { return run_->members().front().task.run().keep_gang(); }
  const std::shared_ptr<const WarmGang>& warm() const { return warm_; }

  // Set while the ranks are idle, and free to be taken.
  std::optional<absl::Time> expiry() const {
    const std::optional<absl::Time> since = run_->idle_since();
    if (state_ != State::kKept || !since) return std::nullopt;
    return *since + keep_;
  }
  bool gone() const {
    return state_ == State::kEvicted || (state_ == State::kKept && !run_->may_stay());
  }

  // Whether it was still to be had. The order stands until each worker has the task that takes it.
  bool Take() { return expiry() && Become(State::kTaken); }
  void Evict() { Become(State::kEvicted); }

 private:
  enum class State { kKept, kTaken, kEvicted };

  bool Become(State next) {
    State kept = State::kKept;
    return state_.compare_exchange_strong(kept, next);
  }

  const std::shared_ptr<const WarmGang> warm_;
  const std::shared_ptr<const Gang> run_;
  const absl::Duration keep_;
  std::atomic<State> state_ = State::kKept;
};

}  // namespace traind::server

#endif  // TRAIND_SERVER_CLUSTER_KEPT_GANG_H_
