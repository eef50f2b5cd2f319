#ifndef TRAIND_SERVER_SERVE_H_
#define TRAIND_SERVER_SERVE_H_

#include "absl/status/status.h"
#include "server/options.h"

namespace traind::server {

// Runs the coordinator until SIGTERM or SIGINT.
absl::Status Serve(const Options& options);

}  // namespace traind::server

#endif  // TRAIND_SERVER_SERVE_H_
