#include "server/store/job_store.h"

#include <algorithm>
#include <optional>

#include "common/printable.h"
#include "common/status_macros.h"
#include "server/store/schema.h"

namespace traind::server {
namespace {

using Blob = Database::Blob;
using Row = Database::Row;

// Keeps a batch of the largest steps or log lines well within a gRPC message.
constexpr int64_t kBatchRows = 128;

absl::Status Parse(std::string_view bytes, google::protobuf::Message& message) {
  if (message.ParseFromString(bytes)) return absl::OkStatus();
  return absl::DataLossError(absl::StrCat("a stored ", message.GetTypeName(), " is damaged"));
}

absl::Status NoSuchJob(std::string_view id) {
  return absl::NotFoundError(absl::StrCat("there is no job \"", Printable(id.substr(0, 64)), "\""));
}

bool IsControl(const v1::Event& event) {
  return event.has_state() || event.has_prepared() || event.has_started() ||
         event.has_checkpoint() || event.has_interrupted() || event.has_requested_state();
}

absl::Status PutJob(Database& database, const JobRecord& record) {
  return database.Run(
      "INSERT INTO jobs (id, state, sequence, job) VALUES (?1, ?2, ?3, ?4) "
      "ON CONFLICT (id) DO UPDATE SET state = ?2, sequence = ?3, job = ?4",
      {record.job.id(), record.job.state(), record.sequence, Blob{record.job.SerializeAsString()}});
}

absl::Status PutEvent(Database& database, const std::string& id, const v1::Event& event) {
  const std::string bytes = event.SerializeAsString();
  if (!event.has_step()) {
    return database.Run("INSERT INTO events VALUES (?, ?, ?)", {id, event.sequence(), Blob{bytes}});
  }
  return database.Run("INSERT INTO steps VALUES (?, ?, ?, ?, ?)",
                      {id, event.sequence(), event.attempt(), event.step().step(), Blob{bytes}});
}

absl::Status PutChange(Database& database, const std::string& id, const JobChange& change) {
  for (const v1::Event& event : change.events) RETURN_IF_ERROR(PutEvent(database, id, event));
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
  if (change.prepared == nullptr) return absl::OkStatus();
  return database.Run("UPDATE jobs SET prepared = ? WHERE id = ?",
                      {Blob{change.prepared->SerializeAsString()}, id});
}

}  // namespace

absl::StatusOr<std::unique_ptr<JobStore>> JobStore::Open(const Path& file) {
  ASSIGN_OR_RETURN(Database writer, Database::Open(file));
  RETURN_IF_ERROR(Migrate(writer));
  ASSIGN_OR_RETURN(Database reader, Database::Open(file));
  return std::unique_ptr<JobStore>(new JobStore(std::move(writer), std::move(reader)));
}

absl::Status JobStore::Commit(const JobRecord& record, const JobChange& change) {
  const bool control = std::ranges::any_of(change.events, IsControl);
  absl::MutexLock lock(write_mutex_);
  Database& database = writer_;
  RETURN_IF_ERROR(
      database.RunScript(control ? "PRAGMA synchronous = FULL" : "PRAGMA synchronous = NORMAL"));
  return database.Transact([&] {
    if (control) RETURN_IF_ERROR(PutJob(database, record));
    return PutChange(database, record.job.id(), change);
  });
}

absl::Status JobStore::Read(std::string_view sql, std::initializer_list<Database::Value> values,
                            const std::function<absl::Status(const Row&)>& on_row) {
  absl::MutexLock lock(read_mutex_);
  return reader_.Run(sql, values, on_row);
}

absl::StatusOr<JobRecord> JobStore::Get(const std::string& id) {
  std::optional<JobRecord> record;
  RETURN_IF_ERROR(Read("SELECT sequence, job FROM jobs WHERE id = ?", {id}, [&](const Row& row) {
    record.emplace().sequence = row.Int(0);
    return Parse(row.Bytes(1), record->job);
  }));
  if (!record) return NoSuchJob(id);
  return *std::move(record);
}

absl::StatusOr<JobPage> JobStore::List(int64_t start, int64_t count) {
  JobPage page;
  RETURN_IF_ERROR(
      Read("SELECT serial, job FROM jobs WHERE serial <= ? ORDER BY serial DESC LIMIT ?",
           {start > 0 ? start : INT64_MAX, count + 1}, [&](const Row& row) {
             if (std::ssize(page.jobs) < count) {
               return Parse(row.Bytes(1), page.jobs.emplace_back());
             }
             page.next = row.Int(0);
             return absl::OkStatus();
           }));
  return page;
}

absl::StatusOr<std::vector<std::string>> JobStore::ListUnended() {
  std::vector<std::string> ids;
  RETURN_IF_ERROR(Read("SELECT id FROM jobs WHERE state NOT IN (?, ?, ?) ORDER BY serial",
                       {v1::JOB_STATE_SUCCEEDED, v1::JOB_STATE_FAILED, v1::JOB_STATE_CANCELLED},
                       [&](const Row& row) {
                         ids.emplace_back(row.Bytes(0));
                         return absl::OkStatus();
                       }));
  return ids;
}

absl::StatusOr<std::map<v1::JobState, int64_t>> JobStore::CountByState() {
  std::map<v1::JobState, int64_t> counts;
  RETURN_IF_ERROR(Read("SELECT state, count(*) FROM jobs GROUP BY state", {}, [&](const Row& row) {
    counts[static_cast<v1::JobState>(row.Int(0))] = row.Int(1);
    return absl::OkStatus();
  }));
  return counts;
}

absl::StatusOr<v1::JobState> JobStore::GetState(const std::string& id) {
  std::optional<v1::JobState> state;
  RETURN_IF_ERROR(Read("SELECT state FROM jobs WHERE id = ?", {id}, [&](const Row& row) {
    state = static_cast<v1::JobState>(row.Int(0));
    return absl::OkStatus();
  }));
  if (!state) return NoSuchJob(id);
  return *state;
}

absl::StatusOr<v1::PreparedJob> JobStore::GetPrepared(const std::string& id) {
  v1::PreparedJob prepared;
  RETURN_IF_ERROR(Read("SELECT prepared FROM jobs WHERE id = ?", {id},
                       [&](const Row& row) { return Parse(row.Bytes(0), prepared); }));
  if (!prepared.has_spec()) return absl::NotFoundError(absl::StrCat(id, " was never prepared"));
  return prepared;
}

absl::StatusOr<std::vector<v1::FileRef>> JobStore::GetArtifacts(const std::string& id) {
  std::vector<v1::FileRef> files;
  RETURN_IF_ERROR(Read("SELECT name, sha256, size FROM artifacts WHERE job_id = ? ORDER BY name",
                       {id}, [&](const Row& row) {
                         v1::FileRef& file = files.emplace_back();
                         file.set_name(row.Bytes(0));
                         file.set_sha256(row.Bytes(1));
                         file.set_size(row.Int(2));
                         return absl::OkStatus();
                       }));
  return files;
}

absl::StatusOr<std::vector<v1::Event>> JobStore::ReadEvents(const std::string& id, int64_t after) {
  std::vector<v1::Event> events;
  RETURN_IF_ERROR(
      Read("SELECT sequence, event FROM events WHERE job_id = ?1 AND sequence > ?2 UNION ALL "
           "SELECT sequence, event FROM steps WHERE job_id = ?1 AND sequence > ?2 "
           "ORDER BY sequence LIMIT ?3",
           {id, after, kBatchRows},
           [&](const Row& row) { return Parse(row.Bytes(1), events.emplace_back()); }));
  return events;
}

absl::StatusOr<std::vector<v1::LogLine>> JobStore::ReadLogs(const std::string& id, int64_t after) {
  std::vector<v1::LogLine> lines;
  RETURN_IF_ERROR(Read(
      "SELECT sequence, line FROM logs WHERE job_id = ? AND sequence > ? ORDER BY sequence LIMIT ?",
      {id, after, kBatchRows}, [&](const Row& row) {
        const absl::Status status = Parse(row.Bytes(1), lines.emplace_back());
        lines.back().set_sequence(row.Int(0));
        return status;
      }));
  return lines;
}

}  // namespace traind::server
