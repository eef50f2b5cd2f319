#ifndef TRAIND_SERVER_RPC_CREDENTIALS_H_
#define TRAIND_SERVER_RPC_CREDENTIALS_H_

#include <grpcpp/security/server_credentials.h>

#include <memory>

#include "absl/status/statusor.h"
#include "server/options.h"

namespace traind::server {

// TLS, with files that are read again as they change, or else none. Refuses to leave an address
// beyond loopback open, unless the options say so.
absl::StatusOr<std::shared_ptr<grpc::ServerCredentials>> MakeCredentials(const Options& options);

}  // namespace traind::server

#endif  // TRAIND_SERVER_RPC_CREDENTIALS_H_
