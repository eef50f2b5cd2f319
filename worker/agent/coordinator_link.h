#ifndef TRAIND_WORKER_AGENT_COORDINATOR_LINK_H_
#define TRAIND_WORKER_AGENT_COORDINATOR_LINK_H_

#include <memory>
#include <stop_token>
#include <string>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "common/rpc/blob_client.h"
#include "traind/v1/worker_service.pb.h"

namespace traind::agent {

// False if `stop` cut the sleep short.
bool SleepFor(absl::Duration duration, const std::stop_token& stop);

// A worker's calls to the coordinator. Heartbeats, reports and files each have a connection, so
// that none waits behind another. Calls end early once `stop` is requested. Thread-safe.
class CoordinatorLink {
 public:
  CoordinatorLink(const std::string& address, std::string incarnation);

  absl::StatusOr<v1::HeartbeatResponse> Heartbeat(const v1::HeartbeatRequest& request,
                                                  const std::stop_token& stop) const;
  absl::Status Report(v1::ReportRequest& request, const std::stop_token& stop) const;
  // Waits out a coordinator that cannot be reached.
  absl::StatusOr<v1::ExchangeResponse> Exchange(v1::ExchangeRequest request,
                                                const std::stop_token& stop) const;
  void Leave() const;

  const BlobClient& blobs() const { return blobs_; }

 private:
  const std::string incarnation_;
  const std::shared_ptr<grpc::Channel> heartbeats_;
  const std::shared_ptr<grpc::Channel> reports_;
  const BlobClient blobs_;
};

}  // namespace traind::agent

#endif  // TRAIND_WORKER_AGENT_COORDINATOR_LINK_H_
