#ifndef TRAIND_SERVER_RPC_JOB_CALLS_H_
#define TRAIND_SERVER_RPC_JOB_CALLS_H_

#include <grpcpp/support/sync_stream.h>

#include <string>

#include "server/rpc/handlers.h"
#include "traind/v1/job_service.pb.h"

// The calls of JobService that take more than a line, for callers who have been admitted.
namespace traind::server {

absl::StatusOr<v1::ListJobsResponse> ListPage(Coordinator& coordinator,
                                              const v1::ListJobsRequest& request);
absl::StatusOr<v1::Job> CancelAndWait(Service& service, const std::string& id);
absl::StatusOr<v1::ListArtifactsResponse> Artifacts(Service& service,
                                                    const v1::ListArtifactsRequest& request);

absl::Status StreamEvents(Journal& journal, v1::WatchJobRequest cursor,
                          grpc::ServerWriter<v1::WatchJobResponse>& writer, const Recheck& recheck);
absl::Status StreamLogs(Journal& journal, v1::ReadLogsRequest cursor,
                        grpc::ServerWriter<v1::ReadLogsResponse>& writer, const Recheck& recheck);

}  // namespace traind::server

#endif  // TRAIND_SERVER_RPC_JOB_CALLS_H_
