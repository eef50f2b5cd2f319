#ifndef TRAIND_COMMON_RPC_CHANNEL_H_
#define TRAIND_COMMON_RPC_CHANNEL_H_

#include <memory>
#include <string>

#include "absl/status/status.h"

namespace grpc {
class Channel;
class Status;
}  // namespace grpc

namespace traind {

// A new connection to the coordinator at "HOST:PORT" or "unix:PATH", shared with no other channel,
// with keepalive and quick reconnection.
std::shared_ptr<grpc::Channel> Dial(const std::string& address);

absl::Status FromGrpc(const grpc::Status& status);
grpc::Status ToGrpc(const absl::Status& status);

}  // namespace traind

#endif  // TRAIND_COMMON_RPC_CHANNEL_H_
