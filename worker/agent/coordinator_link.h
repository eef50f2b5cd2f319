#ifndef TRAIND_WORKER_AGENT_COORDINATOR_LINK_H_
#define TRAIND_WORKER_AGENT_COORDINATOR_LINK_H_

#include <memory>
#include <stop_token>
#include <string>

#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "absl/time/time.h"
#include "common/rpc/blob_client.h"
#include "common/rpc/channel.h"
#include "traind/v1/worker_service.pb.h"

namespace traind::agent {

// A worker's calls to the coordinator. Heartbeats, reports and files each have a connection, so
// that none waits behind another. Calls end early once `stop` is requested. Thread-safe.
class CoordinatorLink {
 public:
  CoordinatorLink(const Dialer& dialer, std::string incarnation);

  // A refused token or a failure of TLS is also logged as an error, since only a person can mend
  // it.
  absl::StatusOr<v1::HeartbeatResponse> Heartbeat(const v1::HeartbeatRequest& request,
                                                  const std::stop_token& stop) const;
  absl::Status Report(v1::ReportRequest& request, const std::stop_token& stop) const;
  // Waits out a coordinator that cannot be reached.
  absl::StatusOr<v1::ExchangeResponse> Exchange(v1::ExchangeRequest request,
                                                const std::stop_token& stop) const;
  void Leave() const;

  const BlobClient& blobs() const { return blobs_; }

 private:
  void Complain(const std::string& complaint) const;

  const Dialer dialer_;
  const std::string incarnation_;
  const std::shared_ptr<grpc::Channel> heartbeats_;
  const std::shared_ptr<grpc::Channel> reports_;
  const BlobClient blobs_;

  mutable absl::Mutex mutex_;
  mutable std::string last_complaint_;
  mutable absl::Time complained_ = absl::InfinitePast();
};

}  // namespace traind::agent

#endif  // TRAIND_WORKER_AGENT_COORDINATOR_LINK_H_
