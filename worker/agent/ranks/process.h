#ifndef TRAIND_WORKER_AGENT_RANKS_PROCESS_H_
#define TRAIND_WORKER_AGENT_RANKS_PROCESS_H_

#include <sys/types.h>

#include <functional>
#include <map>
#include <memory>
#include <stop_token>
#include <string>
#include <string_view>
#include <thread>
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

  // The child finds the other end of socket() at kRankSocket.
  static absl::StatusOr<std::unique_ptr<Process>> Start(
      const std::vector<std::string>& command,
      const std::map<std::string, std::string>& environment);
  ~Process();

  pid_t pid() const { return pid_; }
  MessageSocket& socket() { return socket_; }
  // Gives each line of its standard output and error until they close or, after `stop`, until all
  // that was written so far is read. Long lines come in parts.
  void ReadLines(const std::function<void(std::string_view)>& on_line,
                 const std::stop_token& stop = {});
  Exit AwaitExit() const;
  bool HasExited() const;
  // By a signal such as SIGSTOP.
  bool IsStopped() const;
  // The memory that its end would free.
  int64_t PrivateBytes() const;
  void Kill() const;

 private:
  Process(int socket, int output) : socket_(socket), output_(output) {}

  pid_t pid_ = 0;
  MessageSocket socket_;
  const int output_;
  // Readable while ReadLines is to stop.
  int stop_reading_ = -1;
  // A rank has the kernel kill it when the thread that started it ends, and may outlast its task.
  std::jthread parent_;
};

}  // namespace traind::agent

#endif  // TRAIND_WORKER_AGENT_RANKS_PROCESS_H_
