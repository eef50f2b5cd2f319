#ifndef TRAIND_COMMON_RPC_CHANNEL_H_
#define TRAIND_COMMON_RPC_CHANNEL_H_

#include <memory>
#include <string>

namespace grpc {
class Channel;
}  // namespace grpc

namespace traind {

// A new connection to the coordinator at "HOST:PORT" or "unix:PATH", shared with no other channel,
// with keepalive and quick reconnection.
std::shared_ptr<grpc::Channel> Dial(const std::string& address);

}  // namespace traind

#endif  // TRAIND_COMMON_RPC_CHANNEL_H_
