#include <CLI/CLI.hpp>

#include "common/daemon/daemon.h"
#include "common/daemon/log.h"
#include "server/serve.h"

int main(int argc, char** argv) {
  traind::server::Options options;
  std::string log_level = "info";
  CLI::App app("The coordinator: keeps jobs and their results, and gives workers their tasks.",
               "traind");
  app.set_version_flag("--version", "traind " TRAIND_VERSION);
  app.add_option("--listen", options.listen, "HOST:PORT or unix:PATH; port 0 takes a free one")
      ->required();
  app.add_option("--state-dir", options.state_folder, "Where jobs and files are kept")->required();
  app.add_option("--metrics-listen", options.metrics_listen, "HOST:PORT for Prometheus's /metrics");
  app.add_option("--address-file", options.address_file, "Gets the bound addresses, as JSON");
  app.add_option("--worker-timeout", options.worker_timeout_seconds,
                 "Seconds without a heartbeat after which a worker is lost")
      ->check(CLI::Range(1.0, 3600.0))
      ->capture_default_str();
  app.add_option("--log-level", log_level)
      ->check(CLI::IsMember({"debug", "info", "warning", "error"}))
      ->capture_default_str();
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : 2;
  }
  traind::BlockStopSignals();
  traind::SetUpLog("traind", log_level);
  return traind::ExitCodeOf(traind::server::Serve(options));
}
