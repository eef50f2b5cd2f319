#include <algorithm>
#include <cstdio>
#include <functional>

#include "common/status_macros.h"
#include "engine/entry_points.h"
#include "job/job_error.h"
#include "job/requests.h"
#include "worker/rank/commands.h"
#include "worker/rank/devices.h"
#include "worker/rank/reporter.h"
#include "worker/rank/watchdog.h"
#include "worker/task/export_tokenizer.h"

namespace traind::rank {
namespace {

absl::StatusOr<engine::RankTask> TaskOf(const v1::RankOrder& order) {
  ASSIGN_OR_RETURN(engine::JobOptions options, JobOptionsOf(order.run()));
  engine::RankTask task{std::move(options)};
  task.rank = order.slot().rank();
  if (order.has_gpu()) {
    ASSIGN_OR_RETURN(task.cuda_device, FindGpu(order.gpu().index(), order.gpu().uuid()));
  }
  task.threads = order.slot().threads();
  task.train_tokens = order.train_tokens();
  task.eval_tokens = order.eval_tokens();
  task.answer_tokens = order.answer_tokens();
  task.profile = order.run().profile();
  task.first_step = order.run().checkpoint_step() + 1;
  task.pause_step = order.run().pause_step();
  task.checkpoints.folder = order.checkpoint_folder();
  task.checkpoints.writer = order.task_id();
  task.checkpoints.resume_from = order.checkpoint_file();
  task.model_folder = order.model_folder();
  task.initial_adapter = order.initial_adapter();
  task.reference_adapter = order.reference_adapter();
  task.output_folder = order.output_folder();
  if (task.gguf) {
    const GgufText text = GgufTextOf(order.run().prepared().spec(),
                                     {task.model_folder, task.output_folder / "adapter"});
    task.gguf->describe_text =
        std::bind_front(ExportGgufText, text, task.request.model, task.output_folder / "gguf");
  }
  return task;
}

absl::Status Train(AgentLink& link, engine::Rank& rank, v1::TaskEnd& end) {
  const v1::RankOrder& order = link.order();
  ASSIGN_OR_RETURN(engine::RankTask task, TaskOf(order));
  task.control = link.control();
  // First, so that adapter/ is whole as soon as its weights are.
  if (task.rank == 0) RETURN_IF_ERROR(ExportTokenizerTo(task.output_folder / "adapter", order));
  Reporter reporter(link);
  ASSIGN_OR_RETURN(const engine::RankSummary summary, rank.Run(task, reporter));
  end.set_stopped(summary.suspended);
  if (summary.suspended) return absl::OkStatus();
  if (task.rank == 0 && task.write_merged) {
    RETURN_IF_ERROR(ExportTokenizerTo(task.output_folder / "merged", order));
  }
  if (task.profile) RETURN_IF_ERROR(WriteFile(order.trace_file(), summary.trace_events));
  reporter.OnFinish(summary);
  return absl::OkStatus();
}

void Show(const std::string& job, int rank, std::span<char> title) {
  const std::string words = job + '\0' + std::to_string(rank) + '\0';
  const size_t written = words.copy(title.data(), title.size());
  std::ranges::fill(title.subspan(written), ' ');
}

// Whether the rank is fit, and meant, to stay for another. The watchdog has ended by the time that
// the end is posted, so nothing of this order comes after it.
bool CarryOut(AgentLink& link, engine::Rank& rank, v1::TaskEnd& end) {
  ProgressMeter files;
  const std::jthread watchdog = StartWatchdog(link, files);
  const absl::Status status = Train(link, rank, end);
  if (!status.ok()) *end.mutable_error() = ToJobError(status);
  return status.ok() && !link.order().run().keep_gang().empty() && rank.Rest().ok();
}

}  // namespace

absl::Status RunForWorker(std::span<char> title) {
  ASSIGN_OR_RETURN(AgentLink* const link, AgentLink::Connect());
  engine::Rank rank(*link);
  for (bool stays = true; stays;) {
    link->AwaitOrder();
    const int number = link->order().slot().rank();
    Show(link->order().job_id(), number, title);
    v1::TaskUpdate update;
    stays = CarryOut(*link, rank, *update.mutable_end());
    if (stays) Show("idle", number, title);
    // What the libraries have printed belongs in this job's log.
    std::fflush(nullptr);
    link->Post(std::move(update));
  }
  link->Flush();
  return absl::OkStatus();
}

}  // namespace traind::rank
