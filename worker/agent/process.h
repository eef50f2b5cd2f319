#ifndef TRAIND_WORKER_AGENT_PROCESS_H_
#define TRAIND_WORKER_AGENT_PROCESS_H_

#include <sys/types.h>

#include <functional>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "worker/task/message_socket.h"

namespace traind::agent {

// A child in a process group of its own, so that a terminal's Ctrl-C reaches only the worker. It is
// reaped only by the destructor, so until then its id cannot come to mean another process.
class Process {
 public:
  struct Exit {
    int code = 0;
    int signal = 0;

    bool ok() const { return code == 0 && signal == 0; }
    // Such as "was killed by signal 9 (SIGKILL)".
    std::string Describe() const;
  };

  // The child finds the other end of socket() at kRankSocket. The calling thread must outlive it:
  // a rank asks the kernel to kill it when that thread ends.
  static absl::StatusOr<std::unique_ptr<Process>> Start(
      const std::vector<std::string>& command,
      const std::map<std::string, std::string>& environment);
  ~Process();

  pid_t pid() const { return pid_; }
  MessageSocket& socket() { return socket_; }
  // Gives each line of its standard output and error until they close. Long lines come in parts.
  void ReadLines(const std::function<void(std::string_view)>& on_line);
  Exit AwaitExit() const;
  // By a signal such as SIGSTOP.
  bool IsStopped() const;
  void Kill() const;

 private:
  Process(int socket, int output) : socket_(socket), output_(output) {}

  pid_t pid_ = 0;
  MessageSocket socket_;
  const int output_;
};

}  // namespace traind::agent

#endif  // TRAIND_WORKER_AGENT_PROCESS_H_
