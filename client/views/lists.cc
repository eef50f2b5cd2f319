#include "client/views/lists.h"

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"

namespace traind::views {
namespace {

std::string LocalTime(const char* format, const google::protobuf::Timestamp& time) {
  return absl::FormatTime(format, FromTimestamp(time), absl::LocalTimeZone());
}

}  // namespace

std::string JobTable(const std::vector<v1::Job>& jobs, absl::Time now, const Screen& screen) {
  std::vector<Row> rows;
  for (const v1::Job& job : jobs) {
    const int64_t total = job.preparation().total_steps();
    rows.push_back({Printable(job.id()), StateName(job.state(), screen),
                    total > 0 ? absl::StrCat(job.last_step().step(), "/", total) : "-",
                    job.has_last_step() ? absl::StrFormat("%.4f", job.last_step().loss()) : "-",
                    LocalTime("%Y-%m-%d %H:%M", job.create_time()), Elapsed(job, now),
                    Printable(job.spec().name())});
  }
  return Table({"ID", "STATE", ">STEP", ">LOSS", "SUBMITTED", ">TIME", "NAME"}, rows, screen);
}

std::string WorkerTable(const std::vector<v1::Worker>& workers, const Screen& screen) {
  std::vector<Row> rows;
  for (const v1::Worker& worker : workers) {
    rows.push_back({Printable(worker.name()), Printable(worker.device_name()),
                    absl::StrCat(worker.free_slots(), " of ", worker.slots()),
                    absl::StrCat(FormatBytes(worker.free_memory_bytes()), " of ",
                                 FormatBytes(worker.memory_bytes())),
                    Printable(absl::StrJoin(worker.job_ids(), " "))});
  }
  return Table({"NAME", "DEVICE", ">FREE SLOTS", ">FREE MEMORY", "JOBS"}, rows, screen);
}

std::string LogText(const v1::LogLine& line, const Screen& screen) {
  const std::string source = line.has_rank() ? absl::StrCat("rank ", line.rank()) : "traind";
  const std::string time = LocalTime("%Y-%m-%d %H:%M:%E3S", line.time());
  return absl::StrCat(screen.Paint(Style::kDim, absl::StrCat(time, " ", source)), "  ",
                      Printable(line.text()), "\n");
}

}  // namespace traind::views
