#ifndef TRAIND_SERVER_SERVE_H_
#define TRAIND_SERVER_SERVE_H_

#include <string>

#include "absl/status/status.h"
#include "common/file.h"

namespace traind::server {

struct Options {
  std::string listen;
  Path state_folder;
  std::string metrics_listen;
  Path address_file;
  double worker_timeout_seconds = 8;
};

// Runs the coordinator until SIGTERM or SIGINT.
absl::Status Serve(const Options& options);

}  // namespace traind::server

#endif  // TRAIND_SERVER_SERVE_H_
