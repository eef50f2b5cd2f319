#include "server/jobs/attempt_notes.h"

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "server/jobs/tasks.h"

namespace traind::server {
namespace {

std::string TaskNote(size_t member) { return absl::StrCat("task/", member); }
std::string ReportNote(const std::string& task_id) { return "report/" + task_id; }
std::string RoundsNote(const std::string& task_id) { return "rounds/" + task_id; }
std::string RoundNote(const std::string& task_id) { return "round/" + task_id; }

bool Parse(const AttemptNotes& notes, const std::string& name, google::protobuf::Message& message) {
  const auto note = notes.find(name);
  return note != notes.end() && message.ParseFromString(note->second);
}

bool ReadRounds(const AttemptNotes& notes, const std::string& task_id, int ranks,
                Rendezvous::Settled& settled) {
  const auto rounds = notes.find(RoundsNote(task_id));
  if (rounds == notes.end()) return true;
  v1::ExchangeResponse last;
  if (!Parse(notes, RoundNote(task_id), last) || last.data_size() != ranks) return false;
  settled.bytes.assign(last.data().begin(), last.data().end());
  return absl::SimpleAtoi(rounds->second, &settled.rounds);
}

}  // namespace

AttemptNotes NoteLaunch(std::span<const Gang::Member> members) {
  AttemptNotes notes;
  for (size_t index = 0; index < members.size(); ++index) {
    const Gang::Member& member = members[index];
    v1::Task task;
    task.set_id(member.task.id());
    *task.mutable_run()->mutable_ranks() = member.task.run().ranks();
    task.mutable_run()->set_pause_step(member.task.run().pause_step());
    notes[TaskNote(index)] = task.SerializeAsString();
    v1::ReportRequest none;
    none.set_incarnation(member.incarnation);
    none.set_task_id(task.id());
    notes.merge(NoteBatch(none));
  }
  return notes;
}

AttemptNotes NoteBatch(const v1::ReportRequest& batch) {
  v1::ReportRequest note;
  note.set_incarnation(batch.incarnation());
  note.set_batch(batch.batch());
  for (const v1::TaskUpdate& update : batch.updates()) {
    if (update.has_end()) *note.add_updates() = update;
  }
  return {{ReportNote(batch.task_id()), note.SerializeAsString()}};
}

// A round is no event, so it needs neither the job's record nor its lock.
Rendezvous::Keep NoteRounds(JobStore& store, std::span<const Gang::Member> members) {
  const v1::Task& first = members.front().task;
  JobRecord record;
  record.job.set_id(first.job_id());
  return [&store, record, id = first.id()](const Rendezvous::Settled& settled) {
    v1::ExchangeResponse last;
    last.mutable_data()->Assign(settled.bytes.begin(), settled.bytes.end());
    const AttemptNotes notes = {{RoundsNote(id), absl::StrCat(settled.rounds)},
                                {RoundNote(id), last.SerializeAsString()}};
    return store.Commit(record, {.durable = false, .notes = &notes});
  };
}

std::optional<NotedGang> ReadNotes(const v1::Job& job, const v1::PreparedJob& prepared,
                                   const AttemptNotes& notes) {
  if (job.attempts().empty()) return std::nullopt;
  const v1::Attempt& attempt = *job.attempts().rbegin();
  NotedGang gang;
  Placement placement{.plan = attempt.plan()};
  std::vector<v1::Task> tasks;
  for (v1::Task task; Parse(notes, TaskNote(tasks.size()), task); tasks.push_back(task)) {
    v1::ReportRequest& report = gang.past.reports.emplace_back();
    if (!Parse(notes, ReportNote(task.id()), report)) return std::nullopt;
    for (const v1::RankSlot& slot : task.run().ranks()) {
      if (slot.rank() != std::ssize(placement.ranks)) return std::nullopt;
      placement.ranks.push_back({report.incarnation(), slot});
    }
  }
  const int ranks = attempt.plan().ranks_size();
  if (tasks.empty() || std::ssize(placement.ranks) != ranks ||
      !ReadRounds(notes, tasks.front().id(), ranks, gang.past.rendezvous)) {
    return std::nullopt;
  }
  gang.members =
      MakeRunTasks(job, {.pause_step = tasks.front().run().pause_step()}, prepared, placement);
  if (gang.members.size() != tasks.size()) return std::nullopt;
  for (size_t index = 0; index < tasks.size(); ++index) {
    gang.members[index].task.set_id(tasks[index].id());
  }
  gang.past.stepped =
      job.last_step().step() >= attempt.first_step() ||
      (job.progress().phase() == v1::PHASE_REFERENCE && !job.spec().has_evaluation());
  return gang;
}

}  // namespace traind::server
