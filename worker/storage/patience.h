#ifndef TRAIND_WORKER_STORAGE_PATIENCE_H_
#define TRAIND_WORKER_STORAGE_PATIENCE_H_

#include <functional>
#include <stop_token>
#include <string_view>

#include "absl/status/status.h"
#include "absl/time/time.h"

namespace traind::storage {

// How one task waits for object storage. Thread-safe if `on_outage` is.
struct Patience {
  // Repeats `call` while it is kUnavailable, until `limit` is over. kCancelled after a stop.
  absl::Status KeepTrying(const std::function<absl::Status()>& call) const;
  // Ends early, with kCancelled, at a stop.
  absl::Status Sleep(absl::Duration time) const;

  absl::Duration limit;
  std::stop_token stop;
  // Hears the cause, once for each call that has to wait. May be empty.
  std::function<void(std::string_view)> on_outage;
};

}  // namespace traind::storage

#endif  // TRAIND_WORKER_STORAGE_PATIENCE_H_
