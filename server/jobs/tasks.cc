#include "server/jobs/tasks.h"

#include "common/random_hex.h"

namespace traind::server {
namespace {

v1::Task TaskOf(const v1::Job& job) {
  v1::Task task;
  task.set_job_id(job.id());
  *task.mutable_spec() = job.spec();
  *task.mutable_inputs() = job.inputs();
  return task;
}

// A sweep can vary neither, so a trial takes the first one's commits of the model and the data.
void PinAs(const v1::JobSpec& first, v1::JobSpec& trial) {
  trial.mutable_model()->set_revision(first.model().revision());
  const v1::DataSpec& pinned = first.data();
  v1::DataSpec& data = *trial.mutable_data();
  if (pinned.has_train()) data.set_train(pinned.train());
  if (pinned.has_eval()) data.set_eval(pinned.eval());
  *data.mutable_train_files() = pinned.train_files();
  *data.mutable_eval_files() = pinned.eval_files();
}

}  // namespace

Gang::Member MakePrepareTask(const v1::Job& job, const TrialOrders& orders,
                             const std::string& incarnation) {
  Gang::Member member{.incarnation = incarnation, .task = TaskOf(job)};
  v1::PrepareTask& prepare = *member.task.mutable_prepare();
  prepare.set_template_time(job.create_time().seconds());
  if (orders.same_data != nullptr) *prepare.mutable_same_data() = *orders.same_data;
  if (orders.same_base != nullptr) {
    *prepare.mutable_same_base() = *orders.same_base;
    PinAs(orders.same_base->spec(), *member.task.mutable_spec());
  }
  // An evaluation has no checkpoint to tell it that the base has changed between its attempts.
  prepare.set_hash_weights(job.spec().has_evaluation() ||
                           (!job.parent_id().empty() && orders.same_base == nullptr));
  return member;
}

std::vector<Gang::Member> MakeRunTasks(const v1::Job& job, const TrialOrders& orders,
                                       const v1::PreparedJob& prepared,
                                       const Placement& placement) {
  v1::Task task = TaskOf(job);
  v1::RunTask& run = *task.mutable_run();
  run.set_attempt(job.attempts_size());
  *run.mutable_prepared() = prepared;
  run.set_device(placement.plan.device());
  run.set_profile(job.profile());
  if (job.has_evaluation()) *run.mutable_evaluated() = job.evaluation();
  run.set_pause_step(orders.pause_step);
  if (!job.checkpoints().empty()) {
    *run.mutable_checkpoint() = job.checkpoints().rbegin()->state();
    run.set_checkpoint_step(job.checkpoints().rbegin()->step().step());
  }
  for (const v1::RankPlan& rank : placement.plan.ranks()) {
    run.add_budgets(rank.budget_bytes());
    run.add_nodes(rank.node());
  }

  // A worker's ranks are consecutive.
  std::vector<Gang::Member> members;
  for (const Placement::Rank& rank : placement.ranks) {
    if (members.empty() || members.back().incarnation != rank.incarnation) {
      members.push_back({.incarnation = rank.incarnation,
                         .task = task,
                         .worker = placement.plan.ranks(rank.slot.rank()).worker()});
      members.back().task.set_id(RandomHex(16));
    }
    *members.back().task.mutable_run()->add_ranks() = rank.slot;
    members.back().planned_bytes += placement.plan.ranks(rank.slot.rank()).total_bytes();
  }
  return members;
}

Gang::Member MakeDeliverTask(const v1::Job& job, const v1::DeliverTask& deliver,
                             const std::string& incarnation) {
  Gang::Member member{.incarnation = incarnation, .task = TaskOf(job)};
  *member.task.mutable_deliver() = deliver;
  return member;
}

absl::Status FromJobError(const v1::JobError& error) {
  return error.reason() == v1::ERROR_REASON_BAD_INPUT ? absl::InvalidArgumentError(error.message())
                                                      : absl::InternalError(error.message());
}

}  // namespace traind::server
