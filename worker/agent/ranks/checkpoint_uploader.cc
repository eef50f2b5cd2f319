#include "worker/agent/ranks/checkpoint_uploader.h"

#include "common/status_macros.h"
#include "worker/task/checkpoint_path.h"

namespace traind::agent {

namespace fs = std::filesystem;

CheckpointUploader::CheckpointUploader(const TaskContext& context, const v1::RankOrder& order)
    : context_(context),
      order_(order),
      thread_([this](const std::stop_token& stop) { Run(stop); }) {}

void CheckpointUploader::Remove(const v1::Step& step) const {
  std::error_code ignored;
  fs::remove(CheckpointPath(order_, step), ignored);
}

void CheckpointUploader::Add(const v1::Step& step) {
  absl::MutexLock lock(mutex_);
  waiting_.push_back(step);
  if (std::ssize(waiting_) <= context_.task.spec().train().keep_checkpoints()) return;
  Remove(waiting_.front());
  waiting_.pop_front();
}

void CheckpointUploader::Flush() {
  const auto done = [this] { return waiting_.empty() && !uploading_; };
  absl::MutexLock lock(mutex_, absl::Condition(&done));
}

std::optional<v1::Step> CheckpointUploader::Take() {
  const auto ready = [this] { return closed_ || !waiting_.empty(); };
  absl::MutexLock lock(mutex_);
  uploading_ = false;
  mutex_.Await(absl::Condition(&ready));
  if (closed_) return std::nullopt;
  uploading_ = true;
  v1::Step step = std::move(waiting_.front());
  waiting_.pop_front();
  return step;
}

void CheckpointUploader::Run(const std::stop_token& stop) {
  const std::stop_callback close(stop, [this] {
    absl::MutexLock lock(mutex_);
    closed_ = true;
  });
  const TransferProgress progress = [&](int64_t, int64_t) {
    // Once the ranks have ended, a wait for the coordinator must not pass for a stall.
    context_.watchdog.Advance();
    return stop.stop_requested() ? absl::CancelledError("the attempt is over")
                                 : context_.CheckStop();
  };
  for (bool warned = false; const std::optional<v1::Step> step = Take();) {
    const absl::Status status = Upload(*step, progress);
    Remove(*step);
    if (std::exchange(warned, !status.ok()) || status.ok() || absl::IsCancelled(status)) continue;
    context_.Warn(absl::StrCat("step ", step->step(), " has no checkpoint: ", status.message()));
  }
}

// While training goes on, the next checkpoint is the next try after an error. A coordinator that is
// away is waited for, so that it gets the newest checkpoints as soon as it is back.
absl::StatusOr<v1::FileRef> CheckpointUploader::UploadFile(const Path& path,
                                                           const std::string& name,
                                                           const TransferProgress& progress) const {
  while (!context_.suspend.stop_requested()) {
    absl::StatusOr<v1::FileRef> file = context_.node.link.blobs().Upload(path, name, progress);
    if (!absl::IsUnavailable(file.status())) return file;
  }
  return context_.Upload(path, name, progress);
}

absl::Status CheckpointUploader::Upload(const v1::Step& step, const TransferProgress& progress) {
  RETURN_IF_ERROR(progress(0, 0));
  if (!tokenizer_files_) RETURN_IF_ERROR(UploadTokenizer(progress));
  v1::TaskUpdate update;
  v1::Checkpoint& checkpoint = *update.mutable_checkpoint();
  *checkpoint.mutable_step() = step;
  checkpoint.mutable_tokenizer_files()->Assign(tokenizer_files_->begin(), tokenizer_files_->end());
  ASSIGN_OR_RETURN(
      *checkpoint.mutable_state(),
      UploadFile(CheckpointPath(order_, step), absl::StrCat("checkpoint-", step.step()), progress));
  context_.outbox.Post(std::move(update));
  return absl::OkStatus();
}

absl::Status CheckpointUploader::UploadTokenizer(const TransferProgress& progress) try {
  const Path folder = KeptFolder(context_);
  std::vector<v1::FileRef> files;
  for (const fs::directory_entry& entry : fs::recursive_directory_iterator(folder)) {
    if (!entry.is_regular_file()) continue;
    const Path name = "adapter" / entry.path().lexically_relative(folder);
    ASSIGN_OR_RETURN(files.emplace_back(), UploadFile(entry.path(), name, progress));
  }
  tokenizer_files_ = std::move(files);
  return absl::OkStatus();
} catch (const std::exception& error) {
  return absl::InternalError(error.what());
}

}  // namespace traind::agent
