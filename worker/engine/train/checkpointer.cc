#include "worker/engine/train/checkpointer.h"

#include <utility>

#include "common/status_macros.h"
#include "worker/model/training_state.h"

namespace traind::engine {
namespace {

constexpr std::chrono::minutes kDefaultInterval(5);
// A step that outruns the disk waits until the write before is this old, so that a job of very
// short steps still gets each checkpoint that it asks for.
constexpr std::chrono::seconds kQuickWrite(1);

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

bool Checkpointer::IsFreeBy(Clock::time_point time) const {
  return !writing_.valid() || writing_.wait_until(time) == std::future_status::ready;
}

void Checkpointer::AfterStep(const StepReport& report, const Optimizer& optimizer) {
  const std::optional<int64_t>& every = task_.checkpoints.every;
  if (every ? report.step % *every != 0 : Clock::now() - last_time_ < kDefaultInterval) return;
  if (IsFreeBy(last_time_ + kQuickWrite)) {
    Take(report, optimizer);
  } else if (every && !std::exchange(passed_over_, true)) {
    observer_.OnWarning(absl::StrCat(
        "step ", report.step,
        " has no checkpoint, since the one before is still being written, and later steps may "
        "lack theirs too. Raise train.checkpoint_every, or give the worker a faster --work-dir"));
  }
}

void Checkpointer::Take(const StepReport& report, const Optimizer& optimizer) {
  if (task_.rank != 0 || task_.checkpoints.folder.empty()) return;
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
