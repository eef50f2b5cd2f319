#ifndef TRAIND_WORKER_AGENT_RANKS_IDLE_GANGS_H_
#define TRAIND_WORKER_AGENT_RANKS_IDLE_GANGS_H_

#include <cstdint>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <vector>

namespace traind::agent {

class Process;

// One worker's part of a gang.
struct RankProcesses {
  // By rising rank.
  std::vector<std::shared_ptr<Process>> processes;
  // On the worker of rank 0: of the model's folder, from before they loaded it.
  std::string model_stamp;
};

// Ranks that wait for another run, by the coordinator's id for their gang. Thread-safe.
class IdleGangs {
 public:
  IdleGangs();
  ~IdleGangs();

  void Add(const std::string& id, RankProcesses ranks);
  std::optional<RankProcesses> Take(const std::string& id);
  // Discards the others, and any that has lost a process. Gives the ids that are left.
  std::set<std::string> KeepOnly(const std::set<std::string>& ids);

  // Kills them, without waiting: a large process takes seconds to go.
  void Discard(RankProcesses ranks);
  // Until their memory is free, within limits.
  void AwaitDiscarded() const;

  int ranks() const;
  // The host memory that discarding all would free; unknown while some are on their way out.
  std::optional<int64_t> bytes() const;

 private:
  struct State;

  // Threads that wait for processes share it.
  const std::shared_ptr<State> state_;
};

}  // namespace traind::agent

#endif  // TRAIND_WORKER_AGENT_RANKS_IDLE_GANGS_H_
