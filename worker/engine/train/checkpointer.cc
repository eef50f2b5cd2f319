#include "worker/engine/train/checkpointer.h"

#include "common/status_macros.h"
#include "worker/model/training_state.h"

namespace traind::engine {
namespace {

constexpr std::chrono::minutes kDefaultInterval(5);

}  // namespace

Checkpointer::Checkpointer(const RankTask& task, Gang& gang, Observer& observer)
    : task_(task), gang_(gang), observer_(observer) {
  if (task.rank != 0 || task.checkpoints.folder.empty()) return;
  copy_.resize(3 * LayOutAdapters(task.request.model, task.request.lora).elements);
}

absl::Status Checkpointer::Read(int64_t elements) {
  const int64_t step = task_.first_step - 1;
  copy_.resize(3 * elements);
  ASSIGN_OR_RETURN(const TrainingStateHeader header,
                   ReadTrainingState(task_.checkpoints.resume_from, step, elements, copy_));
  if (header.data != task_.checkpoints.data) {
    return BadInput("the checkpoint of step ", step,
                    " was trained on other data; submit the job again");
  }
  if (header.base == gang_.base_hash) return absl::OkStatus();
  return BadInput("the weights of ", task_.base_name.source,
                  " have changed since the checkpoint of step ", step,
                  "; submit the job again, or fetch that checkpoint and name it in lora.init_from");
}

absl::Status Checkpointer::Restore(const Optimizer& optimizer) {
  const auto state = optimizer.state();
  if (task_.rank == 0) RETURN_IF_ERROR(Read(state[0].cols));
  for (int64_t offset = 0; const Matrix& part : state) {
    if (task_.rank == 0) gang_.device.Upload(copy_.data() + offset, part.data, part.bytes());
    RETURN_IF_ERROR(gang_.ranks.Broadcast(part.data, part.bytes()));
    offset += part.cols;
  }
  return absl::OkStatus();
}

bool Checkpointer::IsDue(const StepReport& report) const {
  if (report.suspend) return true;
  if (const std::optional<int64_t>& every = task_.checkpoints.every) {
    return report.step % *every == 0;
  }
  if (Clock::now() - last_time_ < kDefaultInterval) return false;
  return !writing_.valid() ||
         writing_.wait_for(std::chrono::seconds(0)) == std::future_status::ready;
}

void Checkpointer::AfterStep(const StepReport& report, const Optimizer& optimizer) {
  if (task_.rank != 0 || task_.checkpoints.folder.empty() || !IsDue(report)) return;
  if (writing_.valid()) writing_.get();
  last_time_ = Clock::now();
  for (int64_t offset = 0; const Matrix& part : optimizer.state()) {
    gang_.device.Download(part.data, copy_.data() + offset, part.bytes());
    offset += part.cols;
  }
  writing_ = std::async(std::launch::async, [this, report] {
    const CheckpointOptions& options = task_.checkpoints;
    observer_.OnCheckpoint(
        report,
        WriteTrainingState(options.folder / absl::StrCat(report.step),
                           {report.step, gang_.base_hash, options.data, options.writer}, copy_));
  });
}

}  // namespace traind::engine
