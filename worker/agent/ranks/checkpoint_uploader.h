#ifndef TRAIND_WORKER_AGENT_RANKS_CHECKPOINT_UPLOADER_H_
#define TRAIND_WORKER_AGENT_RANKS_CHECKPOINT_UPLOADER_H_

#include <deque>
#include <optional>
#include <thread>
#include <vector>

#include "absl/synchronization/mutex.h"
#include "traind/v1/rank.pb.h"
#include "worker/agent/task_context.h"

namespace traind::agent {

// Uploads the checkpoints that rank 0 writes, on a thread of its own, and reports each once the
// coordinator has its files. The first of a row that cannot be uploaded is a warning; that of a
// suspension waits for the coordinator. Thread-safe.
class CheckpointUploader {
 public:
  // Its files go with every checkpoint's adapter.
  static Path KeptFolder(const TaskContext& context) { return context.folder / "tokenizer"; }

  // Both must outlive it. Destroying it gives up on what is left.
  CheckpointUploader(const TaskContext& context, const v1::RankOrder& order);

  // If uploads fall behind, the oldest are passed over: the coordinator would not keep them.
  void Add(const v1::Step& step);
  // Waits until all are reported, or the task is stopped.
  void Flush();

 private:
  void Run(const std::stop_token& stop);
  std::optional<v1::Step> Take();
  absl::Status Upload(const v1::Step& step, const TransferProgress& progress);
  absl::Status UploadTokenizer(const TransferProgress& progress);
  absl::StatusOr<v1::FileRef> UploadFile(const Path& path, const std::string& name,
                                         const TransferProgress& progress) const;
  void Remove(const v1::Step& step) const;

  const TaskContext& context_;
  const v1::RankOrder& order_;
  std::optional<std::vector<v1::FileRef>> tokenizer_files_;
  absl::Mutex mutex_;
  std::deque<v1::Step> waiting_ ABSL_GUARDED_BY(mutex_);
  bool uploading_ ABSL_GUARDED_BY(mutex_) = false;
  bool closed_ ABSL_GUARDED_BY(mutex_) = false;
  std::jthread thread_;
};

}  // namespace traind::agent

#endif  // TRAIND_WORKER_AGENT_RANKS_CHECKPOINT_UPLOADER_H_
