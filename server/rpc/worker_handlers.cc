#include "server/rpc/handlers.h"
#include "traind/v1/worker_service.grpc.pb.h"

namespace traind::server {
namespace {

class WorkerHandlers : public v1::WorkerService::Service {
 public:
  explicit WorkerHandlers(Cluster& cluster) : cluster_(cluster) {}

  grpc::Status Heartbeat(grpc::ServerContext* context, const v1::HeartbeatRequest* request,
                         v1::HeartbeatResponse* response) override {
    return Reply(cluster_.Heartbeat(*request, CancelledFlag(context)), response);
  }

  grpc::Status Report(grpc::ServerContext*, const v1::ReportRequest* request,
                      v1::ReportResponse*) override {
    return ToGrpc(cluster_.Report(*request));
  }

  grpc::Status Exchange(grpc::ServerContext* context, const v1::ExchangeRequest* request,
                        v1::ExchangeResponse* response) override {
    return Reply(cluster_.Exchange(*request, CancelledFlag(context)), response);
  }

  grpc::Status Leave(grpc::ServerContext*, const v1::LeaveRequest* request,
                     v1::LeaveResponse*) override {
    cluster_.Leave(request->incarnation());
    return grpc::Status::OK;
  }

 private:
  Cluster& cluster_;
};

}  // namespace

std::unique_ptr<grpc::Service> MakeWorkerHandlers(Cluster& cluster) {
  return std::make_unique<WorkerHandlers>(cluster);
}

}  // namespace traind::server
