#ifndef TRAIND_CLIENT_TRAINCTL_SESSION_H_
#define TRAIND_CLIENT_TRAINCTL_SESSION_H_

#include <memory>
#include <optional>

#include "client/client.h"
#include "client/private_cluster/private_cluster.h"
#include "client/trainctl/arguments.h"

namespace traind::trainctl {

// A command's connection: to the server that it names, or else to a private cluster.
class Session {
 public:
  using Result = absl::StatusOr<std::unique_ptr<Session>>;

  // A private cluster is new, has its worker ready, and may settle `resources.ranks`. That worker
  // may use the s3:// URIs of `job`.
  static Result ForNewWork(const Arguments& arguments, v1::ResourceSpec& resources,
                           const v1::JobSpec& job = {});
  // A private cluster is the one that has the job.
  static Result ForJob(const Arguments& arguments, const std::string& job_id);
  static Result ForJob(const Arguments& arguments) { return ForJob(arguments, arguments.job_id); }
  static Result ForServer(const Arguments& arguments);
  static Result ForPrivateJob(const client::PrivateJob& job);

  const client::Client& client() const { return *client_; }
  bool is_private() const { return cluster_ != nullptr; }
  // Lets later commands find a private cluster's job. A server needs no such help.
  absl::Status Remember(const v1::Job& job) const;
  // Null with a server.
  client::PrivateCluster* cluster() const { return cluster_.get(); }
  // The job, once it has ended. A private job is not waited for through a pause, which only
  // another command with a worker of its own can end.
  absl::StatusOr<v1::Job> Wait(const std::string& job_id, const client::Sink<v1::Event>& sink = {},
                               int64_t after_sequence = 0) const {
    return client_->Wait(job_id, sink, /*stop_when_paused=*/is_private(), after_sequence);
  }
  // `redraw` is called while calls wait, until it is replaced. It may be empty.
  void OnPulse(client::Pulse redraw) { redraw_ = std::move(redraw); }

 private:
  static Result Connect(const std::string& address, const DialOptions& options,
                        std::unique_ptr<client::PrivateCluster> cluster);
  absl::Status Pulse();

  std::unique_ptr<client::PrivateCluster> cluster_;
  std::optional<client::Client> client_;
  client::Pulse redraw_;
};

}  // namespace traind::trainctl

#endif  // TRAIND_CLIENT_TRAINCTL_SESSION_H_
