#include "common/daemon/daemon.h"

#include <csignal>
#include <nlohmann/json.hpp>
#include <random>

#include "absl/strings/numbers.h"
#include "common/daemon/log.h"
#include "common/status_macros.h"

namespace traind {
namespace {

sigset_t StopSignals() {
  sigset_t signals;
  sigemptyset(&signals);
  sigaddset(&signals, SIGTERM);
  sigaddset(&signals, SIGINT);
  return signals;
}

}  // namespace

void BlockStopSignals() {
  const sigset_t signals = StopSignals();
  pthread_sigmask(SIG_BLOCK, &signals, nullptr);
  std::signal(SIGPIPE, SIG_IGN);
  // A parent that ignores its children would otherwise hide our children's exit statuses.
  std::signal(SIGCHLD, SIG_DFL);
}

void AwaitStopSignal() {
  const sigset_t signals = StopSignals();
  int received = 0;
  sigwait(&signals, &received);
}

std::string RandomHex(int digits) {
  std::random_device random;
  std::string text(digits, '0');
  for (char& digit : text) digit = "0123456789abcdef"[random() % 16];
  return text;
}

absl::Status CheckAddress(const std::string& address, bool allow_unix) {
  if (allow_unix && address.starts_with("unix:") && address != "unix:") return absl::OkStatus();
  const size_t colon = address.rfind(':');
  uint32_t port = 0;
  if (colon != std::string::npos && colon > 0 &&
      absl::SimpleAtoi(address.substr(colon + 1), &port) && port <= 65535) {
    return absl::OkStatus();
  }
  return BadInput("\"", address, "\" is not an address; write HOST:PORT",
                  allow_unix ? " or unix:PATH" : "");
}

std::string WithPort(const std::string& address, int port) {
  if (address.starts_with("unix:")) return address;
  return absl::StrCat(address.substr(0, address.rfind(':')), ":", port);
}

absl::Status WriteAddressFile(const Path& path, const std::string& listen,
                              const std::string& metrics) {
  if (path.empty()) return absl::OkStatus();
  nlohmann::json file = {{"listen", nullptr}, {"metrics", nullptr}};
  if (!listen.empty()) file["listen"] = listen;
  if (!metrics.empty()) file["metrics"] = metrics;
  return WriteFile(path,
                   file.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace) + "\n");
}

int ExitCodeOf(const absl::Status& status) {
  if (status.ok()) return 0;
  WriteLog(LogLevel::kError, status.message());
  return absl::IsInvalidArgument(status) ? 2 : 1;
}

}  // namespace traind
