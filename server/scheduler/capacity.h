#ifndef TRAIND_SERVER_SCHEDULER_CAPACITY_H_
#define TRAIND_SERVER_SCHEDULER_CAPACITY_H_

#include <map>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "server/scheduler/placement.h"

namespace traind::server {

// What a job has, or would have, of one worker.
struct Share {
  std::string incarnation;
  std::vector<int> slots;
  int64_t bytes = 0;
};

std::vector<Share> SharesOf(const Placement& placement);

// The workers, with a tally of what is left of them. Shares of other workers are ignored.
class Capacity {
 public:
  explicit Capacity(std::vector<WorkerView> workers);

  std::span<const WorkerView> workers() const { return workers_; }

  void StartPreparing(const std::string& incarnation);
  // For a job that starts.
  void Take(std::span<const Share> shares);
  // For a job that runs. Its ranks that have ended keep their share, since it may restart.
  void Keep(std::span<const Share> shares);
  // For a job that waits. What is not free yet is owed to it.
  void Hold(std::span<const Share> shares);
  // For a job that leaves. What is owed is paid first.
  void Release(std::span<const Share> shares);

 private:
  WorkerView* Find(const std::string& incarnation);
  void Withdraw(std::span<const Share> shares, bool hold);

  std::vector<WorkerView> workers_;
  std::shared_ptr<const std::map<std::string, size_t>> index_;
};

}  // namespace traind::server

#endif  // TRAIND_SERVER_SCHEDULER_CAPACITY_H_
