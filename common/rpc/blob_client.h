#ifndef TRAIND_COMMON_RPC_BLOB_CLIENT_H_
#define TRAIND_COMMON_RPC_BLOB_CLIENT_H_

#include <cstdint>
#include <functional>
#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "common/file.h"
#include "traind/v1/blob_service.pb.h"

namespace grpc {
class Channel;
}

namespace traind {

// Hears how many of a file's bytes have moved. An error stops the transfer. May be empty.
using TransferProgress = std::function<absl::Status(int64_t done, int64_t total)>;

// Transfers that are hashed, and that go on where they broke off. One that makes no headway for
// half a minute gives up with its last error. Thread-safe.
class BlobClient {
 public:
  // A person wants to hear of a refusal at once. A worker, whose job would fail, waits for its turn
  // among too many transfers, and gives a refused token the half minute to be replaced.
  enum class OnRefusal { kFail, kWait };

  explicit BlobClient(std::shared_ptr<grpc::Channel> channel,
                      OnRefusal on_refusal = OnRefusal::kFail)
      : channel_(std::move(channel)), on_refusal_(on_refusal) {}

  // Sends what the coordinator lacks of the file, which the result calls `name`.
  absl::StatusOr<v1::FileRef> Upload(const Path& path, const std::string& name,
                                     const TransferProgress& progress = {}) const;
  // Creates the parents of `path`, where the file appears only once it is whole and has its hash.
  absl::Status Download(const v1::FileRef& file, const Path& path,
                        const TransferProgress& progress = {}) const;

 private:
  absl::Status Persist(int64_t total, const TransferProgress& progress,
                       const std::function<absl::Status(const TransferProgress&)>& attempt) const;

  std::shared_ptr<grpc::Channel> channel_;
  OnRefusal on_refusal_;
};

}  // namespace traind

#endif  // TRAIND_COMMON_RPC_BLOB_CLIENT_H_
