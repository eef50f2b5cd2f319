#ifndef TRAIND_COMMON_RPC_ERRORS_H_
#define TRAIND_COMMON_RPC_ERRORS_H_

#include "absl/status/status.h"
#include "traind/v1/errors.pb.h"

namespace grpc {
class Status;
}

namespace traind {

absl::Status WithReason(v1::CallError reason, absl::Status status);
// The reason that an error was given, or else the usual one for its code.
v1::CallError ReasonOf(const absl::Status& status);
bool HasReason(const absl::Status& status);

// The reason travels with the error.
absl::Status FromGrpc(const grpc::Status& status);
grpc::Status ToGrpc(const absl::Status& status);

}  // namespace traind

#endif  // TRAIND_COMMON_RPC_ERRORS_H_
