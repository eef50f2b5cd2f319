#include "engine/train/checkpointer.h"

#include <algorithm>
#include <utility>

#include "common/progress_meter.h"
#include "common/status_macros.h"
#include "engine/parallel/host_messages.h"
#include "model/adapters/training_state.h"

namespace traind::engine {
namespace {

constexpr std::chrono::minutes kDefaultInterval(5);
// A step that outruns the disk waits until the write before is this old, so that a job of very
// short steps still gets each checkpoint that it asks for.
constexpr std::chrono::seconds kQuickWrite(1);

}  // namespace

Checkpointer::Checkpointer(const RankTask& task, RankContext& context, Observer& observer)
    : task_(task), context_(context), observer_(observer) {
  const AdapterLayout layout = LayOutAdapters(task.request.model, task.request.lora);
  elements_ = layout.elements;
  trained_ = elements_ + OptimizerFloats(layout, task.request.adafactor);
  numbers_ = trained_ + (task.request.keep_best ? elements_ : 0);
  if (task.rank == 0 && !task.checkpoints.folder.empty()) copy_.resize(numbers_);
}

absl::Status Checkpointer::Read(std::vector<double>& history) {
  const int64_t step = task_.first_step - 1;
  copy_.resize(numbers_);
  ASSIGN_OR_RETURN(const TrainingStateHeader header,
                   ReadTrainingState(task_.checkpoints.resume_from, step, elements_, copy_));
  history = header.history;
  if (header.data != task_.checkpoints.data) {
    return BadInput("the checkpoint of step ", step,
                    " was trained on other data; submit the job again");
  }
  if (header.base == context_.base_hash) return absl::OkStatus();
  return BadInput("the weights of ", task_.base_name.source,
                  " have changed since the checkpoint of step ", step,
                  "; submit the job again, or fetch that checkpoint and name it in lora.init_from");
}

absl::Status Checkpointer::Restore(const RunState& state) {
  std::vector<double> history;
  if (task_.rank == 0) RETURN_IF_ERROR(Read(history));
  RETURN_IF_ERROR(state.run.engine.Load(state.run.adapter, copy_, trained_));
  if (task_.rank == 0) std::copy(copy_.begin() + trained_, copy_.end(), state.best_values.begin());

  ASSIGN_OR_RETURN(const auto sizes,
                   CollectFromAll(context_.device, context_.ranks, history.size()));
  history.resize(sizes[0]);
  if (!history.empty()) {
    RETURN_IF_ERROR(ShareFromFirst(context_.device, context_.ranks,
                                   std::as_writable_bytes(std::span(history))));
  }
  state.history = History::Unpack(history);
  return absl::OkStatus();
}

bool Checkpointer::IsFreeBy(Clock::time_point time) const {
  return !writing_.valid() || writing_.wait_until(time) == std::future_status::ready;
}

void Checkpointer::AfterStep(const StepReport& report, const RunState& state) {
  const std::optional<int64_t> every = report.step > 0 ? task_.checkpoints.every : std::nullopt;
  if (every ? report.step % *every != 0 : Clock::now() - last_time_ < kDefaultInterval) return;
  if (IsFreeBy(last_time_ + kQuickWrite)) {
    Take(report, state);
  } else if (every && !std::exchange(passed_over_, true)) {
    observer_.OnWarning(absl::StrCat(
        "step ", report.step,
        " has no checkpoint, since the one before is still being written, and later steps may "
        "lack theirs too. Raise train.checkpoint_every, or give the worker a faster --work-dir"));
  }
}

void Checkpointer::Take(const StepReport& report, const RunState& state) {
  if (task_.rank != 0 || task_.checkpoints.folder.empty()) return;
  if (writing_.valid()) writing_.get();
  last_time_ = Clock::now();
  state.run.engine.Save(state.run.adapter, std::span(copy_).first(trained_));
  std::ranges::copy(state.best_values, copy_.begin() + trained_);
  const CheckpointOptions& options = task_.checkpoints;
  const TrainingStateHeader header{report.step,    context_.base_hash, options.data,
                                   options.writer, elements_,          state.history.Pack()};
  ProgressMeter* const meter = ProgressMeter::OfThisThread();
  writing_ = std::async(std::launch::async, [this, report, header, meter] {
    ProgressMeter::CountThisThreadIn(meter);
    const Path path = task_.checkpoints.folder / absl::StrCat(report.step);
    observer_.OnCheckpoint(report, WriteTrainingState(path, header, copy_));
  });
}

}  // namespace traind::engine
