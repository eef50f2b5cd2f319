#include "client/trainctl/session.h"

#include "absl/strings/numbers.h"
#include "client/private_cluster/recorded_jobs.h"
#include "client/trainctl/console.h"
#include "common/status_macros.h"
#include "job/report/trials.h"

namespace traind::trainctl {
namespace {

using client::PrivateCluster;

bool IsAddress(std::string_view address) {
  if (address.starts_with("unix:")) return address != "unix:";
  const size_t colon = address.rfind(':');
  int port = 0;
  return colon != address.npos && colon > 0 && address.find('/') == address.npos &&
         absl::SimpleAtoi(address.substr(colon + 1), &port) && port > 0 && port < 65536;
}

}  // namespace

Session::Result Session::Connect(const std::string& address, const DialOptions& options,
                                 std::unique_ptr<PrivateCluster> cluster) {
  auto session = std::make_unique<Session>();
  session->cluster_ = std::move(cluster);
  const auto pulse = [self = session.get()] { return self->Pulse(); };
  ASSIGN_OR_RETURN(session->client_, client::Client::Connect(address, options, pulse));
  return session;
}

Session::Result Session::ForServer(const Arguments& arguments) {
  const std::string& address = arguments.server;
  if (IsAddress(address)) return Connect(address, arguments.dial, nullptr);
  return BadInput("--server and TRAIND_SERVER take HOST:PORT or unix:PATH, not \"", address, "\"");
}

Session::Result Session::ForPrivateJob(const client::PrivateJob& job) {
  ASSIGN_OR_RETURN(std::unique_ptr<PrivateCluster> cluster, PrivateCluster::Open(job));
  const std::string address = cluster->address();
  return Connect(address, {}, std::move(cluster));
}

Session::Result Session::ForNewWork(const Arguments& arguments, v1::ResourceSpec& resources,
                                    const v1::JobSpec& job) {
  if (!arguments.server.empty()) return ForServer(arguments);
  Note("No server is set: starting a private cluster on this machine.");
  ASSIGN_OR_RETURN(std::unique_ptr<PrivateCluster> cluster, PrivateCluster::Create(resources, job));
  const std::string address = cluster->address();
  ASSIGN_OR_RETURN(std::unique_ptr<Session> session, Connect(address, {}, std::move(cluster)));
  const absl::Status fits = session->cluster_->FitToWorker(session->client(), resources);
  for (const std::string& warning : session->cluster_->warnings()) Note("warning: " + warning);
  RETURN_IF_ERROR(fits);
  return session;
}

Session::Result Session::ForJob(const Arguments& arguments, const std::string& job_id) {
  if (!arguments.server.empty()) return ForServer(arguments);
  ASSIGN_OR_RETURN(const client::PrivateJob job, client::FindRecordedJob(TopJobId(job_id)));
  return ForPrivateJob(job);
}

absl::Status Session::Remember(const v1::Job& job) const {
  return cluster_ ? client::RecordJob(cluster_->folder(), job) : absl::OkStatus();
}

absl::Status Session::Pulse() {
  RETURN_IF_ERROR(CheckConsole());
  if (redraw_) RETURN_IF_ERROR(redraw_());
  return cluster_ ? cluster_->Supervise() : absl::OkStatus();
}

}  // namespace traind::trainctl
