#include "server/outputs/outputs.h"

#include <algorithm>

#include "common/bytes.h"
#include "common/daemon/log.h"
#include "common/rpc/errors.h"
#include "common/status_macros.h"
#include "job/report/attempts.h"
#include "job/report/findings.h"
#include "job/report/report.h"
#include "job/scoring/documents.h"
#include "server/outputs/documents.h"
#include "server/outputs/model_card.h"
#include "server/outputs/predictions.h"
#include "server/outputs/tensorboard.h"

namespace traind::server {
namespace {

// deltas.jsonl has every step up to this many, and an even choice of about as many beyond.
constexpr int64_t kDeltaSteps = 1000;

bool KeepsDeltas(const v1::Step& step, const v1::Job& job) {
  const int64_t last = job.last_step().step();
  return (last - step.step()) % std::max<int64_t>(1, CeilDiv(last, kDeltaSteps)) == 0;
}

// Appends to `file` the text that `format` gives for each of the job's steps, once.
absl::Status WriteSteps(JobStore& store, const v1::Job& job, File& file,
                        const std::function<std::string(const v1::Event&)>& format) {
  return store.VisitEvents(job.id(), 0, [&](std::span<const v1::Event> events) {
    std::string text;
    for (const v1::Event& event : events) {
      if (IsStandingStep(event, job)) text += format(event);
    }
    return file.Append(text);
  });
}

absl::Status WriteMetrics(const v1::Job& job, JobStore& store, File& file, StepTotals& totals,
                          report::History& history) {
  return WriteSteps(store, job, file, [&](const v1::Event& event) {
    totals.Add(event.step());
    history.Add(event);
    return MetricsLine(event.step());
  });
}

absl::Status WriteDeltas(const v1::Job& job, JobStore& store, File& file) {
  return WriteSteps(store, job, file, [&](const v1::Event& event) {
    return KeepsDeltas(event.step(), job) ? DeltaLines(event.step(), job.preparation()) : "";
  });
}

absl::Status WriteEventFile(const v1::Job& job, JobStore& store, File& file) {
  RETURN_IF_ERROR(file.Append(EventFileHeader(job) + BaselineRecord(job)));
  return WriteSteps(store, job, file, [&](const v1::Event& event) {
    return EventRecord(event.step(), job.preparation(), KeepsDeltas(event.step(), job));
  });
}

absl::Status WriteTrace(const v1::TaskEnd& result, const BlobStore& blobs, File& file) {
  RETURN_IF_ERROR(file.Append(R"({"displayTimeUnit":"ms","traceEvents":[)"));
  std::string_view separator = "\n";
  for (const v1::FileRef& trace : result.traces()) {
    if (trace.size() == 0) continue;
    ASSIGN_OR_RETURN(const File blob, blobs.Read(trace.sha256()));
    ASSIGN_OR_RETURN(const std::string events, ReadFile(blob.path()));
    RETURN_IF_ERROR(file.Append(std::exchange(separator, ",\n")));
    RETURN_IF_ERROR(file.Append(events));
  }
  return file.Append("\n]}\n");
}

// The loss of one of these must not fail a job that has its adapter.
absl::Status AddHeldOut(const v1::Job& job, JobStore& store, const BlobStore& blobs,
                        std::vector<v1::FileRef>& files) {
  if (!job.spec().data().has_eval_fraction()) return absl::OkStatus();
  const absl::StatusOr<v1::PreparedJob> prepared = store.GetPrepared(job.id());
  if (absl::IsNotFound(prepared.status()) || absl::IsDataLoss(prepared.status())) {
    return absl::OkStatus();
  }
  RETURN_IF_ERROR(prepared.status());
  for (const v1::FileRef& file : prepared->held_out()) {
    const absl::Status held = RequireResult(blobs, file);
    if (absl::IsDataLoss(held)) {
      LogWarning("job ", job.id(), " ends without ", file.name(), ", which is lost or damaged");
      continue;
    }
    RETURN_IF_ERROR(held);
    files.push_back(file);
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status RequireResult(const BlobStore& blobs, const v1::FileRef& file) {
  const absl::Status held = blobs.Require(file);
  if (ReasonOf(held) != v1::CALL_ERROR_BLOB_NOT_FOUND) return At(file.name(), held);
  return absl::DataLossError(absl::StrCat("the coordinator's copy of ", file.name(),
                                          " is lost or damaged; submit the job again"));
}

absl::StatusOr<std::vector<v1::FileRef>> WriteOutputs(const v1::Job& job, const v1::TaskEnd& result,
                                                      JobStore& store, BlobStore& blobs) {
  std::vector<v1::FileRef> files(result.outputs().begin(), result.outputs().end());
  for (const v1::FileRef& file : files) RETURN_IF_ERROR(RequireResult(blobs, file));
  RETURN_IF_ERROR(AddHeldOut(job, store, blobs, files));
  const auto put = [&](const std::string& name, const std::function<absl::Status(File&)>& write) {
    absl::StatusOr<v1::FileRef> file = blobs.Put(name, write);
    if (file.ok()) files.push_back(*file);
    return file.status();
  };
  for (const auto& [folder, kind] :
       {std::pair{"adapter/", Export::kAdapter}, {"merged/", Export::kMerged}}) {
    const auto is_inside = [&](const v1::FileRef& file) { return file.name().starts_with(folder); };
    if (std::ranges::none_of(result.outputs(), is_inside)) continue;
    RETURN_IF_ERROR(put(folder + std::string("README.md"),
                        [&](File& out) { return out.Append(ModelCard(job, kind)); }));
  }
  StepTotals totals;
  report::History history(job);
  const bool trains = !job.spec().has_evaluation();
  if (trains) {
    RETURN_IF_ERROR(put("metrics.jsonl",
                        [&](File& out) { return WriteMetrics(job, store, out, totals, history); }));
    RETURN_IF_ERROR(put("deltas.jsonl", [&](File& out) { return WriteDeltas(job, store, out); }));
  } else {
    RETURN_IF_ERROR(put(scoring::kPredictionsFile,
                        [&](File& out) { return WritePredictions(job, store, out); }));
  }
  if (LastFinding(job, v1::Finding::kOutcome).outcome().has_eval_loss()) {
    totals.exported_scores = history.scores();
  }
  RETURN_IF_ERROR(put("summary.json", [&](File& out) { return out.Append(Summary(job, totals)); }));
  RETURN_IF_ERROR(
      put("report.html", [&](File& out) { return out.Append(report::Page(job, history)); }));
  if (trains) {
    RETURN_IF_ERROR(
        put(EventFileName(job), [&](File& out) { return WriteEventFile(job, store, out); }));
  }
  if (!result.traces().empty()) {
    RETURN_IF_ERROR(put("trace.json", [&](File& out) { return WriteTrace(result, blobs, out); }));
  }
  return files;
}

}  // namespace traind::server
