#ifndef TRAIND_BENCH_SERVICE_SIMULATED_WORKER_H_
#define TRAIND_BENCH_SERVICE_SIMULATED_WORKER_H_

#include <map>
#include <memory>
#include <random>
#include <string>
#include <thread>

#include "absl/time/time.h"
#include "traind/v1/worker_service.grpc.pb.h"

namespace traind::bench {

// Speaks to a coordinator as a node of eight GPUs would, on a connection of its own. It prepares
// any job at once, as one on Llama 3 8B, and reports a step every few seconds until the last.
class SimulatedWorker {
 public:
  static constexpr int kSlots = 8;

  SimulatedWorker(const std::string& address, int number);
  void RequestStop() { thread_.request_stop(); }

 private:
  struct Progress {
    int64_t batch = 0;
    absl::Time next_step;
  };

  void Run(const std::stop_token& stop);
  void Work(const v1::Task& task);

  const std::unique_ptr<v1::WorkerService::Stub> stub_;
  v1::HeartbeatRequest heartbeat_;
  std::map<std::string, Progress> tasks_;
  std::mt19937 random_;
  std::jthread thread_;
};

}  // namespace traind::bench

#endif  // TRAIND_BENCH_SERVICE_SIMULATED_WORKER_H_
