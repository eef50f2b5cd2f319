#include "client/views/lists.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"

namespace traind::views {
namespace {

std::string LocalTime(const char* format, const google::protobuf::Timestamp& time) {
  return absl::FormatTime(format, FromTimestamp(time), absl::LocalTimeZone());
}

// Leaves out the columns that no row fills.
std::string SparseTable(Row headings, std::vector<Row> rows, const Screen& screen) {
  for (auto column = std::ssize(headings) - 1; column >= 0 && !rows.empty(); --column) {
    if (!std::ranges::all_of(rows, [&](const Row& row) { return row[column].empty(); })) continue;
    headings.erase(headings.begin() + column);
    for (Row& row : rows) row.erase(row.begin() + column);
  }
  return Table(headings, rows, screen);
}

std::string WarmGangs(const v1::Worker& worker) {
  return absl::StrJoin(worker.warm_gangs(), ", ", [](std::string* out, const v1::WarmGang& gang) {
    absl::StrAppend(out, Printable(gang.model()), " (", Plural(gang.ranks(), "rank"), ")");
  });
}

// In place of steps, a sweep counts its trials that are done, and an evaluation its rows.
std::string Steps(const v1::Job& job) {
  if (job.has_sweep()) {
    const auto done = std::ranges::count_if(job.sweep().trials(), [](const v1::Trial& trial) {
      return trial.outranked() || trial.state() == v1::JOB_STATE_SUCCEEDED ||
             trial.state() == v1::JOB_STATE_FAILED;
    });
    return absl::StrCat(done, "/", Plural(job.sweep().trials_size(), "trial"));
  }
  if (job.spec().has_evaluation() && job.has_preparation()) {
    return absl::StrCat(FormatCount(job.evaluation().rows()), "/",
                        Plural(job.preparation().eval().rows(), "row"));
  }
  const int64_t total = job.preparation().total_steps();
  return total > 0 ? absl::StrCat(job.last_step().step(), "/", total) : "-";
}

std::string LatestLoss(const v1::Job& job) {
  if (job.has_last_step()) return absl::StrFormat("%.4f", job.last_step().loss());
  if (!job.evaluation().has_teacher_forced()) return "-";
  return absl::StrFormat("%.4f", job.evaluation().teacher_forced().loss());
}

}  // namespace

std::string JobTable(const std::vector<v1::Job>& jobs, absl::Time now, const Screen& screen) {
  std::vector<Row> rows;
  for (const v1::Job& job : jobs) {
    const int priority = job.spec().resources().priority();
    rows.push_back({Printable(job.id()), StateName(job.state(), screen), Steps(job),
                    LatestLoss(job), LocalTime("%Y-%m-%d %H:%M", job.create_time()),
                    Elapsed(job, now), Printable(job.owner()),
                    priority == 0 ? "" : absl::StrCat(priority), Printable(job.spec().name()),
                    Labels(job.spec().labels()),
                    job.state() == v1::JOB_STATE_QUEUED ? Printable(job.wait_reason()) : ""});
  }
  return SparseTable({"ID", "STATE", ">STEP", ">LOSS", "SUBMITTED", ">TIME", "OWNER", ">PRIORITY",
                      "NAME", "LABELS", "WAITING"},
                     rows, screen);
}

std::string WorkerTable(const std::vector<v1::Worker>& workers, const Screen& screen) {
  std::vector<Row> rows;
  for (const v1::Worker& worker : workers) {
    rows.push_back({Printable(worker.name()),
                    worker.draining() ? screen.Paint(Style::kYellow, "draining") : "",
                    Printable(worker.device_name()),
                    absl::StrCat(worker.free_slots(), " of ", worker.slots()),
                    absl::StrCat(FormatBytes(worker.free_memory_bytes()), " of ",
                                 FormatBytes(worker.memory_bytes())),
                    Labels(worker.labels()), Printable(absl::StrJoin(worker.job_ids(), " ")),
                    WarmGangs(worker)});
  }
  return SparseTable(
      {"NAME", "STATE", "DEVICE", ">FREE SLOTS", ">FREE MEMORY", "LABELS", "JOBS", "WARM"}, rows,
      screen);
}

std::string LogText(const v1::LogLine& line, const Screen& screen) {
  const std::string source = line.has_rank() ? absl::StrCat("rank ", line.rank()) : "traind";
  const std::string time = LocalTime("%Y-%m-%d %H:%M:%E3S", line.time());
  return absl::StrCat(screen.Paint(Style::kDim, absl::StrCat(time, " ", source)), "  ",
                      Printable(line.text()), "\n");
}

}  // namespace traind::views
