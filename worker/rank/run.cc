#include "common/status_macros.h"
#include "worker/data/text_codec.h"
#include "worker/engine/engine.h"
#include "worker/rank/commands.h"
#include "worker/rank/reporter.h"
#include "worker/rank/task_of.h"
#include "worker/rank/watchdog.h"
#include "worker/task/job_error.h"

namespace traind::rank {
namespace {

absl::Status ExportTokenizerTo(const Path& folder, const v1::RankOrder& order) {
  const bool use_template = order.run().prepared().spec().data().template_() != "none";
  std::optional<std::string> custom_template;
  if (order.has_chat_template()) custom_template = order.chat_template();
  return ExportTokenizer(order.model_folder(), use_template, custom_template, folder);
}

absl::Status Train(AgentLink& link, v1::TaskEnd& end) {
  const v1::RankOrder& order = link.order();
  ASSIGN_OR_RETURN(engine::RankTask task, TaskOf(order));
  task.control = link.control();
  // First, so that adapter/ is whole as soon as its weights are.
  if (task.rank == 0) RETURN_IF_ERROR(ExportTokenizerTo(task.output_folder / "adapter", order));
  Reporter reporter(link);
  ASSIGN_OR_RETURN(const engine::RankSummary summary, engine::Rank(link).Run(task, reporter));
  end.set_stopped(summary.suspended);
  if (summary.suspended) return absl::OkStatus();
  if (task.rank == 0 && task.write_merged) {
    RETURN_IF_ERROR(ExportTokenizerTo(task.output_folder / "merged", order));
  }
  if (task.profile) RETURN_IF_ERROR(WriteFile(order.trace_file(), summary.trace_events));
  reporter.OnFinish(summary);
  return absl::OkStatus();
}

}  // namespace

absl::Status RunForWorker() {
  ASSIGN_OR_RETURN(AgentLink* const link, AgentLink::Connect());
  StartWatchdog(*link);
  v1::TaskUpdate update;
  v1::TaskEnd& end = *update.mutable_end();
  const absl::Status status = Train(*link, end);
  if (!status.ok()) *end.mutable_error() = ToJobError(status);
  link->Post(std::move(update));
  link->Flush();
  return absl::OkStatus();
}

}  // namespace traind::rank
