#ifndef TRAIND_SERVER_ACCESS_STREAM_LIMIT_H_
#define TRAIND_SERVER_ACCESS_STREAM_LIMIT_H_

#include <atomic>
#include <functional>
#include <string>

#include "absl/cleanup/cleanup.h"
#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "common/rpc/errors.h"

namespace traind::server {

// Bounds the long calls of one kind, each of which takes a thread. Thread-safe.
class StreamLimit {
 public:
  StreamLimit(std::string kind, int most) : kind_(std::move(kind)), most_(most) {}

  absl::Status Run(const std::function<absl::Status()>& call) {
    const absl::Cleanup leave = [this] { --open_; };
    if (++open_ <= most_) return call();
    return WithReason(v1::CALL_ERROR_TOO_MANY_STREAMS,
                      absl::ResourceExhaustedError(absl::StrCat(
                          "the coordinator has ", most_, " ", kind_,
                          " open, the limit of traind --max-streams; try again later")));
  }

 private:
  const std::string kind_;
  const int most_;
  std::atomic<int> open_ = 0;
};

}  // namespace traind::server

#endif  // TRAIND_SERVER_ACCESS_STREAM_LIMIT_H_
