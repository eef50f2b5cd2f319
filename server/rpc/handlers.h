#ifndef TRAIND_SERVER_RPC_HANDLERS_H_
#define TRAIND_SERVER_RPC_HANDLERS_H_

#include <grpcpp/impl/service_type.h>
#include <grpcpp/server_context.h>

#include <memory>
#include <utility>

#include "common/rpc/errors.h"
#include "server/service.h"

namespace traind::server {

std::unique_ptr<grpc::Service> MakeJobHandlers(Service& service);
std::unique_ptr<grpc::Service> MakeWorkerHandlers(Cluster& cluster);
std::unique_ptr<grpc::Service> MakeBlobHandlers(BlobStore& blobs);

template <typename Response>
grpc::Status Reply(absl::StatusOr<Response> result, Response* response) {
  if (result.ok()) *response = *std::move(result);
  return ToGrpc(result.status());
}

inline IsCancelled CancelledFlag(grpc::ServerContext* context) {
  return [context] { return context->IsCancelled(); };
}

}  // namespace traind::server

#endif  // TRAIND_SERVER_RPC_HANDLERS_H_
