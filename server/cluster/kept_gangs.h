#ifndef TRAIND_SERVER_CLUSTER_KEPT_GANGS_H_
#define TRAIND_SERVER_CLUSTER_KEPT_GANGS_H_

#include <memory>
#include <string>
#include <vector>

#include "server/scheduler/worker_view.h"
#include "traind/v1/job_service.pb.h"

namespace traind::server {

class KeptGang;

// The gangs that one worker is to keep ranks of. Not thread-safe.
class KeptGangs {
 public:
  explicit KeptGangs(std::string incarnation) : incarnation_(std::move(incarnation)) {}

  bool empty() const { return gangs_.empty(); }
  std::vector<std::string> Ids() const;

  // The id of an idle gang like `wanted`, which nothing else can then take or evict; or "".
  std::string Take(const WarmGang& wanted);
  // Evicts those on the run's slots. `kept` is the order to keep its own ranks, or null.
  void Admit(const v1::RunTask& run, std::shared_ptr<KeptGang> kept);
  // Evicts the oldest idle ones until the rest fit in `bytes`.
  void ShrinkTo(int64_t bytes);
  void Expire(absl::Time now);
  void Evict(const std::string& id);
  void EvictAll();

  // Adds the idle ones, and moves their slots to the end of those that are free.
  void AddTo(WorkerView& view) const;
  void AddTo(v1::Worker& worker) const;

 private:
  const std::string incarnation_;
  // Oldest first.
  std::vector<std::shared_ptr<KeptGang>> gangs_;
};

}  // namespace traind::server

#endif  // TRAIND_SERVER_CLUSTER_KEPT_GANGS_H_
