#include "server/store/job_rows.h"

#include <algorithm>

#include "absl/time/clock.h"
#include "common/printable.h"
#include "common/rpc/timestamp.h"
#include "common/status_macros.h"

namespace traind::server {
namespace {

using Blob = Database::Blob;

// The rest are so frequent that the job's row lags behind them, and loading replays them.
bool IsControl(const v1::Event& event) {
  return event.has_state() || event.has_prepared() || event.has_started() ||
         event.has_checkpoint() || event.has_interrupted() || event.has_requested_state();
}

absl::Status PutJob(Database& database, const JobRecord& record) {
  const v1::Job& job = record.job;
  std::string labels;
  for (const auto& [name, value] : job.spec().labels()) labels += LabelText(name, value);
  return database.Run(
      "INSERT INTO jobs (id, state, sequence, end_time, job, owner, labels, parent_id) "
      "VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8) "
      "ON CONFLICT (id) DO UPDATE SET state = ?2, sequence = ?3, end_time = ?4, job = ?5",
      {job.id(), job.state(), record.sequence, job.end_time().seconds(),
       Blob{job.SerializeAsString()}, job.owner(), labels, job.parent_id()});
}

absl::Status PutFiles(Database& database, const v1::Job& job, const JobChange& change) {
  const v1::JobInputs& inputs = job.inputs();
  std::vector<const v1::FileRef*> files = {&inputs.train(),
                                           &inputs.eval(),
                                           &inputs.chat_template(),
                                           &inputs.adapter_config(),
                                           &inputs.adapter_weights(),
                                           &inputs.reference_config(),
                                           &inputs.reference_weights()};
  for (const v1::FileRef& file : inputs.train_files()) files.push_back(&file);
  for (const v1::FileRef& file : inputs.eval_files()) files.push_back(&file);
  for (const v1::FileRef& file : inputs.adapter_files()) files.push_back(&file);
  if (const v1::PreparedJob* prepared = change.prepared) {
    files.insert(files.end(), {&prepared->train_tokens(), &prepared->eval_tokens(),
                               &prepared->answer_tokens(), &prepared->answer_places()});
    for (const v1::FileRef& file : prepared->held_out()) files.push_back(&file);
  }
  for (const v1::FileRef& file : change.artifacts) files.push_back(&file);
  const auto put = [&](const v1::FileRef& file, bool is_checkpoint) {
    if (file.sha256().empty()) return absl::OkStatus();
    return database.Run("INSERT OR IGNORE INTO job_files VALUES (?, ?, ?)",
                        {job.id(), file.sha256(), int64_t{is_checkpoint}});
  };
  RETURN_IF_ERROR(
      database.Run("DELETE FROM job_files WHERE job_id = ? AND is_checkpoint", {job.id()}));
  for (const v1::Checkpoint& checkpoint : job.checkpoints()) {
    RETURN_IF_ERROR(put(checkpoint.state(), true));
    for (const v1::FileRef& file : checkpoint.tokenizer_files()) files.push_back(&file);
  }
  for (const v1::FileRef* file : files) RETURN_IF_ERROR(put(*file, false));
  return absl::OkStatus();
}

absl::Status PutEvent(Database& database, const std::string& id, const v1::Event& event) {
  const std::string bytes = event.SerializeAsString();
  if (!event.has_step()) {
    return database.Run("INSERT INTO events VALUES (?, ?, ?)", {id, event.sequence(), Blob{bytes}});
  }
  return database.Run("INSERT INTO steps VALUES (?, ?, ?, ?, ?)",
                      {id, event.sequence(), event.attempt(), event.step().step(), Blob{bytes}});
}

// An attempt begins and ends with a change of state.
absl::Status PutNotes(Database& database, const std::string& id, const JobChange& change) {
  if (std::ranges::any_of(change.events, &v1::Event::has_state)) {
    RETURN_IF_ERROR(database.Run("DELETE FROM attempt_notes WHERE job_id = ?", {id}));
  }
  if (change.notes == nullptr) return absl::OkStatus();
  for (const auto& [name, note] : *change.notes) {
    RETURN_IF_ERROR(database.Run("INSERT OR REPLACE INTO attempt_notes VALUES (?, ?, ?)",
                                 {id, name, Blob{note}}));
  }
  return absl::OkStatus();
}

absl::Status DeleteFrom(Database& database, const char* table, const std::string& job_id) {
  return database.Run(absl::StrCat("DELETE FROM ", table, " WHERE job_id IN ", kFamily), {job_id});
}

v1::StateChange FailureOf(const std::string& id, std::string_view cause) {
  v1::StateChange change;
  change.set_state(v1::JOB_STATE_FAILED);
  change.mutable_error()->set_reason(v1::ERROR_REASON_STORAGE_FAILED);
  change.mutable_error()->set_message(
      Printable(absl::StrCat("the coordinator's record of job ", id, " is damaged: ", cause)));
  return change;
}

absl::StatusOr<v1::Job> ReadJob(Database& database, const std::string& id) {
  v1::Job job;
  RETURN_IF_ERROR(database.Run(absl::StrCat("SELECT ", kJobColumns, " FROM jobs WHERE id = ?"),
                               {id}, [&](const Database::Row& row) {
                                 job = JobOf(row);
                                 return absl::OkStatus();
                               }));
  return job;
}

}  // namespace

v1::Job JobOf(const Database::Row& row) {
  v1::Job job;
  if (job.ParseFromString(row.Bytes(3)) && job.id() == row.Bytes(0)) return job;
  job.Clear();
  job.set_id(Printable(row.Bytes(0)));
  job.set_owner(Printable(row.Bytes(1)));
  job.set_parent_id(Printable(row.Bytes(2)));
  job.set_state(v1::JOB_STATE_FAILED);
  *job.mutable_error() = FailureOf(job.id(), "its settings and state cannot be read").error();
  return job;
}

absl::Status PutFailure(Database& database, const std::string& job_id, std::string_view cause) {
  ASSIGN_OR_RETURN(v1::Job job, ReadJob(database, job_id));
  v1::Event event;
  *event.mutable_state() = FailureOf(job_id, cause);
  *event.mutable_time() = ToTimestamp(absl::Now());
  event.set_attempt(job.attempts_size());
  RETURN_IF_ERROR(
      database.Run("SELECT max(sequence) FROM (SELECT sequence FROM jobs WHERE id = ?1 UNION ALL "
                   "SELECT sequence FROM events WHERE job_id = ?1 UNION ALL "
                   "SELECT sequence FROM steps WHERE job_id = ?1)",
                   {job_id}, [&](const Database::Row& row) {
                     event.set_sequence(row.Int(0) + 1);
                     return absl::OkStatus();
                   }));
  job.set_state(v1::JOB_STATE_FAILED);
  job.clear_requested_state();
  job.clear_wait_reason();
  if (!job.has_error()) *job.mutable_error() = event.state().error();
  if (!job.has_end_time()) *job.mutable_end_time() = event.time();
  RETURN_IF_ERROR(PutEvent(database, job_id, event));
  return PutJob(database, {job, event.sequence()});
}

absl::Status PutWarning(Database& database, const std::string& job_id, std::string_view warning) {
  ASSIGN_OR_RETURN(v1::Job job, ReadJob(database, job_id));
  job.add_warnings(warning);
  return database.Run("UPDATE jobs SET job = ? WHERE id = ?",
                      {Blob{job.SerializeAsString()}, job_id});
}

absl::Status RebuildFiles(Database& database, const std::string& job_id) {
  ASSIGN_OR_RETURN(const v1::Job job, ReadJob(database, job_id));
  v1::PreparedJob prepared;
  RETURN_IF_ERROR(database.Run("SELECT prepared FROM jobs WHERE id = ?", {job_id},
                               [&](const Database::Row& row) {
                                 if (!prepared.ParseFromString(row.Bytes(0))) prepared.Clear();
                                 return absl::OkStatus();
                               }));
  RETURN_IF_ERROR(PutFiles(database, job, {.prepared = &prepared}));
  return database.Run(
      "INSERT OR IGNORE INTO job_files SELECT job_id, sha256, 0 FROM artifacts WHERE job_id = ?",
      {job_id});
}

std::string LabelText(std::string_view name, std::string_view value) {
  return absl::StrCat("\n", name, "=", value, "\n");
}

absl::Status PutChange(Database& database, const JobRecord& record, const JobChange& change) {
  const std::string& id = record.job.id();
  if (std::ranges::any_of(change.events, IsControl)) {
    RETURN_IF_ERROR(PutJob(database, record));
    RETURN_IF_ERROR(PutFiles(database, record.job, change));
  }
  for (const v1::Event& event : change.events) RETURN_IF_ERROR(PutEvent(database, id, event));
  RETURN_IF_ERROR(PutNotes(database, id, change));
  for (const v1::LogLine& line : change.logs) {
    RETURN_IF_ERROR(
        database.Run("INSERT INTO logs SELECT ?1, coalesce(max(sequence), 0) + 1, ?2 FROM logs "
                     "WHERE job_id = ?1",
                     {id, Blob{line.SerializeAsString()}}));
  }
  for (const v1::FileRef& file : change.artifacts) {
    RETURN_IF_ERROR(database.Run("INSERT OR REPLACE INTO artifacts VALUES (?, ?, ?, ?)",
                                 {id, file.name(), file.sha256(), file.size()}));
  }
  if (change.request != nullptr) {
    RETURN_IF_ERROR(database.Run("UPDATE jobs SET request_id = ?, request_hash = ? WHERE id = ?",
                                 {change.request->id, change.request->hash, id}));
  }
  if (change.prepared == nullptr) return absl::OkStatus();
  return database.Run("UPDATE jobs SET prepared = ? WHERE id = ?",
                      {Blob{change.prepared->SerializeAsString()}, id});
}

absl::Status DeleteFileRows(Database& database, const std::string& job_id) {
  RETURN_IF_ERROR(DeleteFrom(database, "job_files", job_id));
  return DeleteFrom(database, "artifacts", job_id);
}

absl::Status DeleteRows(Database& database, const std::string& job_id) {
  RETURN_IF_ERROR(DeleteFileRows(database, job_id));
  for (const char* table : {"events", "steps", "logs", "attempt_notes"}) {
    RETURN_IF_ERROR(DeleteFrom(database, table, job_id));
  }
  return database.Run(absl::StrCat("DELETE FROM jobs WHERE id IN ", kFamily), {job_id});
}

}  // namespace traind::server
