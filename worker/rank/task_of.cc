#include "worker/rank/task_of.h"

#include "common/spec/job_spec.h"
#include "common/status_macros.h"
#include "worker/task/requests.h"

namespace traind::rank {
namespace {

engine::TrainOptions TrainOptionsOf(const v1::PreparedJob& job) {
  const v1::TrainSpec& train = job.spec().train();
  engine::TrainOptions options;
  options.batches = BatchOptionsOf(job.spec());
  options.total_steps = job.preparation().total_steps();
  options.learning_rate = train.learning_rate();
  if (train.schedule() == "constant") options.schedule = engine::Schedule::kConstant;
  if (train.schedule() == "linear") options.schedule = engine::Schedule::kLinear;
  options.warmup_steps = train.warmup_steps();
  options.weight_decay = train.weight_decay();
  options.max_grad_norm = train.max_grad_norm();
  if (train.has_eval_every()) options.eval_every = train.eval_every();
  options.stop_on_untrained_loss =
      job.preparation().train().has_text() && !train.allow_untrained_loss();
  return options;
}

engine::CheckpointOptions CheckpointOptionsOf(const v1::RankOrder& order) {
  const v1::PreparedJob& job = order.run().prepared();
  engine::CheckpointOptions options{.folder = order.checkpoint_folder(),
                                    .writer = order.task_id(),
                                    .data = job.train_tokens().sha256(),
                                    .resume_from = order.checkpoint_file()};
  const v1::TrainSpec& train = job.spec().train();
  if (train.has_checkpoint_every()) options.every = train.checkpoint_every();
  return options;
}

}  // namespace

absl::StatusOr<engine::RankTask> TaskOf(const v1::RankOrder& order) {
  const v1::RunTask& run = order.run();
  const v1::JobSpec& spec = run.prepared().spec();
  engine::RankTask task;
  task.rank = order.slot().rank();
  ASSIGN_OR_RETURN(task.request, PlanRequestOf(run.prepared()));
  task.request.device = DeviceKindOf(run.device());
  task.request.budgets = {run.budgets().begin(), run.budgets().end()};
  task.cuda_device = order.slot().slot();
  task.threads = order.slot().threads();
  task.train = TrainOptionsOf(run.prepared());
  task.train_tokens = order.train_tokens();
  task.eval_tokens = order.eval_tokens();
  task.profile = run.profile();
  task.first_step = run.checkpoint_step() + 1;
  task.checkpoints = CheckpointOptionsOf(order);
  task.model_folder = order.model_folder();
  task.base_name = {spec.model().source(), HubRevision(spec)};
  task.initial_adapter = order.initial_adapter();
  task.output_folder = order.output_folder();
  task.write_merged = spec.output().merged();
  return task;
}

}  // namespace traind::rank
