#include <nccl.h>

#include <algorithm>
#include <cstring>
#include <exception>
#include <utility>

#include "absl/strings/str_cat.h"
#include "common/status_macros.h"
#include "worker/engine/cuda/cuda_backend.h"
#include "worker/engine/cuda/runtime.h"
#include "worker/engine/cuda/torch_runtime.h"

namespace traind::engine {
namespace {

absl::Status StatusOf(ncclResult_t result, const char* action) {
  if (result == ncclSuccess) return absl::OkStatus();
  const bool lost_peer = result == ncclRemoteError || result == ncclSystemError;
  return {lost_peer ? absl::StatusCode::kAborted : absl::StatusCode::kInternal,
          absl::StrCat("NCCL could not ", action, ": ", ncclGetErrorString(result), ". ",
                       ncclGetLastError(nullptr))};
}

absl::Status StatusOf(cudaError_t error, const char* action) {
  if (error == cudaSuccess) return absl::OkStatus();
  return absl::InternalError(
      absl::StrCat("CUDA could not ", action, ": ", cudaGetErrorString(error)));
}

// Issues `call(i)` for each part that is not empty, as one operation.
template <typename Call>
ncclResult_t Grouped(std::span<const Extent> parts, const Call& call) {
  ncclResult_t result = ncclGroupStart();
  if (result != ncclSuccess) return result;
  for (int i = 0; i < std::ssize(parts) && result == ncclSuccess; ++i) {
    if (parts[i].size > 0) result = call(i);
  }
  const ncclResult_t ended = ncclGroupEnd();
  return result == ncclSuccess ? ended : result;
}

class NcclCollectives final : public Collectives {
 public:
  NcclCollectives(int rank, int size, ncclComm_t communicator, Rendezvous& rendezvous)
      : rank_(rank), size_(size), communicator_(communicator), rendezvous_(rendezvous) {}

  // A rank that has left has nothing in flight. One that has not has failed, and must not wait for
  // peers that are waiting for it.
  ~NcclCollectives() override {
    if (node_ != nullptr) ncclCommAbort(node_);
    ncclCommAbort(communicator_);
  }

  int rank() const override { return rank_; }
  int size() const override { return size_; }
  std::string transport() const override { return "nccl"; }

  absl::Status Broadcast(void* data, int64_t bytes) override {
    return Check(ncclBroadcast(data, data, bytes, ncclUint8, /*root=*/0, communicator_, stream_),
                 "broadcast");
  }

  absl::Status Scatter(const void* whole, std::span<const Extent> parts, void* part) override {
    const auto source = [&](int i) { return static_cast<const char*>(whole) + parts[i].offset; };
    if (rank_ == 0 && parts[0].size > 0 && source(0) != part) {
      RETURN_IF_ERROR(StatusOf(
          cudaMemcpyAsync(part, source(0), parts[0].size, cudaMemcpyDeviceToDevice, stream_),
          "copy rank 0's own part"));
    }
    const auto transfer = [&](int i) {
      if (i == 0) return ncclSuccess;
      if (rank_ == 0)
        return ncclSend(source(i), parts[i].size, ncclUint8, i, communicator_, stream_);
      if (rank_ == i) return ncclRecv(part, parts[i].size, ncclUint8, 0, communicator_, stream_);
      return ncclSuccess;
    };
    return Check(Grouped(parts, transfer), "scatter");
  }

  absl::Status Sum(float* values, int64_t count) override {
    return Check(ncclAllReduce(values, values, count, ncclFloat, ncclSum, communicator_, stream_),
                 "sum");
  }

  absl::Status StartGather(const void* part, std::span<const Extent> parts, void* whole) override {
    return GatherAmong(communicator_, rank_, part, parts, whole);
  }

  absl::Status FinishGather() override {
    RETURN_IF_ERROR(Order(gather_stream_, stream_));
    return Check(ncclSuccess, "gather");
  }

  absl::Status FormNodes(std::span<const int> nodes) override {
    RETURN_IF_ERROR(StatusOf(cudaStreamSynchronize(stream_), "finish its queued work"));
    if (node_ != nullptr) {
      RETURN_IF_ERROR(StatusOf(ncclCommDestroy(std::exchange(node_, nullptr)), "leave its node"));
    }
    rank_in_node_ = static_cast<int>(std::ranges::count(nodes.first(rank_), nodes[rank_]));
    return Check(ncclCommSplit(communicator_, nodes[rank_], rank_, &node_, nullptr),
                 "group the ranks by node");
  }

  absl::Status StartNodeGather(const void* part, std::span<const Extent> parts,
                               void* whole) override {
    return GatherAmong(node_, rank_in_node_, part, parts, whole);
  }

  absl::Status Leave() override {
    RETURN_IF_ERROR(StatusOf(cudaStreamSynchronize(stream_), "finish its queued work"));
    RETURN_IF_ERROR(Check(ncclSuccess, "leave"));
    return rendezvous_.Exchange("").status();
  }

 private:
  absl::Status GatherAmong(ncclComm_t group, int place, const void* part,
                           std::span<const Extent> parts, void* whole) {
    // Work that is already queued may still read what `whole` holds now.
    RETURN_IF_ERROR(Order(stream_, gather_stream_));
    if (std::ranges::all_of(parts, [&](const Extent& e) { return e.size == parts[0].size; })) {
      return Check(ncclAllGather(part, whole, parts[0].size, ncclUint8, group, gather_stream_),
                   "gather");
    }
    const auto broadcast = [&](int root) {
      void* const to = static_cast<char*>(whole) + parts[root].offset;
      return ncclBroadcast(root == place ? part : to, to, parts[root].size, ncclUint8, root, group,
                           gather_stream_);
    };
    return Check(Grouped(parts, broadcast), "gather");
  }

  // Also reports what has gone wrong in the background since an earlier call.
  absl::Status Check(ncclResult_t result, const char* action) const {
    RETURN_IF_ERROR(StatusOf(result, action));
    for (ncclComm_t group : {communicator_, node_}) {
      if (group == nullptr) continue;
      RETURN_IF_ERROR(StatusOf(ncclCommGetAsyncError(group, &result), action));
      if (result != ncclInProgress) RETURN_IF_ERROR(StatusOf(result, "finish an earlier transfer"));
    }
    return absl::OkStatus();
  }

  // Makes what `later` queues from now on wait for what `earlier` has queued so far.
  absl::Status Order(cudaStream_t earlier, cudaStream_t later) const {
    RETURN_IF_ERROR(StatusOf(cudaEventRecord(event_.get(), earlier), "record an event"));
    return StatusOf(cudaStreamWaitEvent(later, event_.get(), 0), "order two streams");
  }

  int rank_;
  int size_;
  ncclComm_t communicator_;
  Rendezvous& rendezvous_;
  ncclComm_t node_ = nullptr;
  int rank_in_node_ = 0;
  cudaStream_t stream_ = CurrentTorchStream();
  cudaStream_t gather_stream_ = UrgentTorchStream();
  Event event_ = CreateEvent();
};

absl::StatusOr<ncclUniqueId> AgreeOnId(int rank, Rendezvous& rendezvous) {
  ncclUniqueId id{};
  if (rank == 0) RETURN_IF_ERROR(StatusOf(ncclGetUniqueId(&id), "start"));
  ASSIGN_OR_RETURN(const std::vector<std::string> ids,
                   rendezvous.Exchange(std::string(id.internal, sizeof(id.internal))));
  if (ids.empty() || ids[0].size() != sizeof(id.internal)) {
    return absl::InternalError("rank 0 sent something other than an NCCL id");
  }
  std::memcpy(id.internal, ids[0].data(), sizeof(id.internal));
  return id;
}

}  // namespace

absl::StatusOr<std::unique_ptr<Collectives>> ConnectNccl(int rank, int size,
                                                         Rendezvous& rendezvous) try {
  ASSIGN_OR_RETURN(const ncclUniqueId id, AgreeOnId(rank, rendezvous));
  ncclComm_t communicator = nullptr;
  RETURN_IF_ERROR(
      StatusOf(ncclCommInitRank(&communicator, size, id, rank), "join the other ranks"));
  return std::make_unique<NcclCollectives>(rank, size, communicator, rendezvous);
} catch (const std::exception& error) {
  return absl::InternalError(error.what());
}

}  // namespace traind::engine
