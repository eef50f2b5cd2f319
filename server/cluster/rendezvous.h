#ifndef TRAIND_SERVER_CLUSTER_RENDEZVOUS_H_
#define TRAIND_SERVER_CLUSTER_RENDEZVOUS_H_

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"

namespace traind::server {

// Rounds in which each rank of a gang gives some bytes and gets everyone's. Thread-safe.
class Rendezvous {
 public:
  explicit Rendezvous(int ranks) : ranks_(ranks) {}

  // Waits for the other ranks, or gives kDeadlineExceeded. A call may be repeated until its rank
  // has begun the next round.
  absl::StatusOr<std::vector<std::string>> Exchange(int rank, int64_t round,
                                                    const std::string& bytes,
                                                    absl::Duration timeout);
  // From now on, a round that is not complete is kAborted.
  void Abort();

 private:
  const int ranks_;
  absl::Mutex mutex_;
  int64_t open_round_ ABSL_GUARDED_BY(mutex_) = 0;
  std::map<int, std::string> given_ ABSL_GUARDED_BY(mutex_);
  // No rank can be further behind than this one round.
  std::vector<std::string> last_round_ ABSL_GUARDED_BY(mutex_);
  bool aborted_ ABSL_GUARDED_BY(mutex_) = false;
};

}  // namespace traind::server

#endif  // TRAIND_SERVER_CLUSTER_RENDEZVOUS_H_
