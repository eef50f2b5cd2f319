#ifndef TRAIND_MODEL_HUB_LEASE_H_
#define TRAIND_MODEL_HUB_LEASE_H_

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <thread>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "common/file.h"

namespace traind::hub {

// Keeps weights or data in the cache for as long as it lives, against every process that shares the
// cache. It is a file that is touched now and then, since locks may not reach other machines. While
// that file cannot be written it holds nothing, says so, and keeps trying.
class Lease {
 public:
  // Is called during a wait, which an error stops.
  using Tick = std::function<absl::Status()>;
  using Log = std::function<void(std::string_view)>;

  // `log` hears of each removal and each lapse, on any thread, for as long as the lease lives.
  static absl::StatusOr<std::shared_ptr<Lease>> Take(Log log);
  ~Lease();

  // `path` is a blob or a snapshot, and need not exist yet.
  absl::Status Hold(const Path& path, const Tick& tick);
  // Removes the weights that were used longest ago and that nobody holds, until `bytes` more fit
  // the limit and the disk. If the held ones leave too little, the limit is passed.
  absl::Status MakeRoom(int64_t bytes, const Tick& tick);
  // In bytes.
  int64_t Limit() const;

 private:
  Lease(std::optional<int64_t> limit, Log log);
  absl::StatusOr<std::optional<File>> AwaitTurn(const Tick& tick) const;
  absl::StatusOr<std::vector<Path>> HeldByOthers() const;
  void Write() ABSL_EXCLUSIVE_LOCKS_REQUIRED(mutex_);
  void Renew();

  const Path cache_;
  const Path file_;
  const std::optional<int64_t> limit_;
  const Log log_;
  std::vector<Path> held_;
  absl::Mutex mutex_;
  // What the file should say, and whether it does not.
  std::string lines_ ABSL_GUARDED_BY(mutex_);
  bool unwritten_ ABSL_GUARDED_BY(mutex_) = false;
  std::jthread renewer_;
};

}  // namespace traind::hub

#endif  // TRAIND_MODEL_HUB_LEASE_H_
