#include "server/sweeps/results.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "common/rpc/message_json.h"
#include "common/status_macros.h"
#include "job/report/comparison.h"
#include "job/report/trials.h"
#include "server/outputs/documents.h"
#include "server/outputs/outputs.h"

namespace traind::server {
namespace {

using Json = nlohmann::ordered_json;

constexpr char kSummary[] = "summary.json";
constexpr char kReport[] = "report.html";

std::string TrialFile(int number, std::string_view name) {
  return absl::StrCat("trials/", number, "/", name);
}

// The best trial's, so that it describes the adapter beside it, under the sweep's own identity.
absl::StatusOr<std::string> SweepSummary(const v1::Job& sweep, const v1::TaskEnd& result,
                                         const BlobStore& blobs) {
  const Json own = Json::parse(Summary(sweep, {}));
  Json summary = own;
  const auto best = std::ranges::find(
      result.outputs(), TrialFile(sweep.sweep().best_trial(), kSummary), &v1::FileRef::name);
  if (best != result.outputs().end()) {
    ASSIGN_OR_RETURN(const File file, blobs.Read(best->sha256()));
    ASSIGN_OR_RETURN(const std::string text, ReadFile(file.path()));
    summary = Json::parse(text, nullptr, /*allow_exceptions=*/false);
    if (!summary.is_object()) return absl::DataLossError(best->name() + " is damaged");
    for (const char* key : {"id", "state", "error", "create_time", "end_time"}) {
      summary[key] = own[key];
    }
  }
  summary["sweep"] = MessageJson(sweep.sweep());
  return summary.dump(2) + "\n";
}

absl::StatusOr<std::string> SweepReport(const v1::Job& sweep, JobStore& store) {
  std::vector<report::Run> runs;
  for (const v1::Trial& trial : sweep.sweep().trials()) {
    ASSIGN_OR_RETURN(const JobRecord record, store.Get(trial.job_id()));
    report::Run& run = runs.emplace_back(record.job, trial);
    const absl::Status read =
        store.VisitEvents(trial.job_id(), 0, [&](std::span<const v1::Event> events) {
          for (const v1::Event& event : events) run.Add(event);
          return absl::OkStatus();
        });
    // A damaged event only cuts that trial's curve short.
    if (!absl::IsDataLoss(read)) RETURN_IF_ERROR(read);
  }
  report::Rank(runs, MetricOf(sweep));
  return report::ComparisonPage(runs, MetricOf(sweep), &sweep);
}

}  // namespace

absl::StatusOr<v1::TaskEnd> GatherTrials(const v1::Job& sweep, JobStore& store) {
  v1::TaskEnd result;
  for (const v1::Trial& trial : sweep.sweep().trials()) {
    const bool best = trial.number() == sweep.sweep().best_trial();
    ASSIGN_OR_RETURN(std::vector<v1::FileRef> files, store.GetArtifacts(trial.job_id()));
    for (v1::FileRef& file : files) {
      if (best && file.name() != kSummary && file.name() != kReport) *result.add_outputs() = file;
      file.set_name(TrialFile(trial.number(), file.name()));
      *result.add_outputs() = file;
    }
  }
  return result;
}

absl::StatusOr<std::vector<v1::FileRef>> WriteResults(const v1::Job& job, const v1::TaskEnd& result,
                                                      JobStore& store, BlobStore& blobs) {
  if (!job.has_sweep()) return WriteOutputs(job, result, store, blobs);
  std::vector<v1::FileRef> files(result.outputs().begin(), result.outputs().end());
  for (const v1::FileRef& file : files) RETURN_IF_ERROR(RequireResult(blobs, file));
  ASSIGN_OR_RETURN(const std::string summary, SweepSummary(job, result, blobs));
  ASSIGN_OR_RETURN(const std::string report, SweepReport(job, store));
  ASSIGN_OR_RETURN(files.emplace_back(),
                   blobs.Put(kSummary, [&](File& out) { return out.Append(summary); }));
  ASSIGN_OR_RETURN(files.emplace_back(),
                   blobs.Put(kReport, [&](File& out) { return out.Append(report); }));
  return files;
}

}  // namespace traind::server
