#ifndef TRAIND_CLIENT_CALL_H_
#define TRAIND_CLIENT_CALL_H_

#include <grpcpp/client_context.h>
#include <grpcpp/completion_queue.h>

#include <chrono>

#include "client/client.h"
#include "common/rpc/errors.h"

namespace traind::client {

inline auto NextPulse() {
  return std::chrono::system_clock::now() + std::chrono::milliseconds(100);
}

// One RPC, which blocks its caller but keeps the pulse going. `method` is one of a stub's
// PrepareAsync methods.
class Call {
 public:
  explicit Call(const Pulse& pulse) : pulse_(pulse) {}

  template <typename Stub, typename Method, typename Request, typename Response>
  absl::Status Unary(Stub stub, Method method, const Request& request, Response& response) {
    const auto reader = (stub.*method)(&context_, request, &queue_);
    reader->StartCall();
    reader->Finish(&response, &status_, this);
    return Finish();
  }

  template <typename Response, typename Stub, typename Method, typename Request>
  absl::Status Stream(Stub stub, Method method, const Request& request,
                      const Sink<Response>& sink) {
    const auto reader = (stub.*method)(&context_, request, &queue_);
    reader->StartCall(this);
    Response response;
    for (bool open = Await(); open;) {
      reader->Read(&response, this);
      open = Await();
      if (open && stopped_.ok()) sink(response);
    }
    reader->Finish(&status_, this);
    return Finish();
  }

 private:
  // Whether the operation in flight succeeded.
  bool Await() {
    void* tag = nullptr;
    bool succeeded = false;
    do {
      if (stopped_.ok()) stopped_ = pulse_();
      if (!stopped_.ok()) context_.TryCancel();
    } while (queue_.AsyncNext(&tag, &succeeded, NextPulse()) == grpc::CompletionQueue::TIMEOUT);
    return succeeded;
  }

  absl::Status Finish() {
    Await();
    queue_.Shutdown();
    return stopped_.ok() ? FromGrpc(status_) : stopped_;
  }

  const Pulse& pulse_;
  grpc::CompletionQueue queue_;
  grpc::ClientContext context_;
  grpc::Status status_;
  absl::Status stopped_;
};

}  // namespace traind::client

#endif  // TRAIND_CLIENT_CALL_H_
