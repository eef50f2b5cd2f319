#include "worker/agent/task_context.h"

#include <algorithm>
#include <functional>

#include "common/daemon/log.h"
#include "common/daemon/sleep.h"
#include "common/printable.h"
#include "common/rpc/errors.h"
#include "common/status_macros.h"
#include "job/spec/adapter_files.h"
#include "job/spec/s3_uri.h"
#include "model/adapters/peft_adapter.h"
#include "worker/agent/files/stored_files.h"

namespace traind::agent {
namespace {

constexpr absl::Duration kFirstWait = absl::Milliseconds(50);
constexpr absl::Duration kLongestWait = absl::Seconds(5);

// Only the coordinator's errors carry a reason, and not those of this worker's own disk.
bool CoordinatorSaid(const absl::Status& status, std::initializer_list<v1::CallError> reasons) {
  return HasReason(status) && std::ranges::count(reasons, ReasonOf(status)) > 0;
}

bool MayPass(const absl::Status& status) {
  return absl::IsUnavailable(status) ||
         CoordinatorSaid(status, {v1::CALL_ERROR_DISK_FULL, v1::CALL_ERROR_INTERNAL});
}

absl::Status KeepTrying(const TaskContext& context, const std::function<absl::Status()>& transfer) {
  for (absl::Duration wait = kFirstWait;; wait = std::min(1.5 * wait, kLongestWait)) {
    absl::Status status = transfer();
    if (!MayPass(status)) return status;
    if (wait == kFirstWait) {
      context.Warn(absl::StrCat("the job waits for the coordinator: ", status.message()));
    }
    // It advances the watchdog, since an Excuse would replace the one that holds while ranks run.
    for (absl::Duration left = wait; left > absl::ZeroDuration(); left -= kFirstWait) {
      context.watchdog.Advance();
      if (!SleepFor(kFirstWait, context.stop)) return context.CheckStop();
    }
  }
}

absl::Status DownloadAdapter(const TaskContext& context, const v1::FileRef& config,
                             const v1::FileRef& weights, const Path& name) {
  RETURN_IF_ERROR(context.DownloadInput(config, name / kAdapterConfigFile).status());
  return context.DownloadInput(weights, name / AdapterWeightsName(weights.name())).status();
}

}  // namespace

absl::Status TaskContext::CheckStop() const {
  return stop.stop_requested() ? absl::CancelledError("the task was stopped") : absl::OkStatus();
}

void TaskContext::Warn(std::string_view message) const {
  v1::TaskUpdate update;
  update.set_warning(PrintableLines(message));
  outbox.Post(std::move(update));
}

absl::Status TaskContext::ReportProgress(v1::Phase phase, int64_t done, int64_t total) {
  watchdog.OnProgress(phase, done);
  if (auto update = throttle.Pass(phase, done, total)) outbox.Post(*std::move(update));
  return CheckStop();
}

absl::StatusOr<v1::ExchangeResponse> TaskContext::Exchange(int rank, int64_t round,
                                                           const std::string& bytes,
                                                           const std::stop_token& cancel) const {
  v1::ExchangeRequest request;
  request.set_task_id(task.id());
  request.set_rank(rank);
  request.set_round(round);
  request.set_data(bytes);
  absl::StatusOr<v1::ExchangeResponse> response = node.link.Exchange(std::move(request), cancel);
  if (response.ok()) rounds = round + 1;
  return response;
}

absl::StatusOr<Path> TaskContext::Download(const v1::FileRef& file, const Path& name) const {
  const absl::Status status = KeepTrying(*this, [&] {
    return node.link.blobs().Download(file, folder / name, [&](int64_t, int64_t) {
      watchdog.Advance();
      return CheckStop();
    });
  });
  if (CoordinatorSaid(status, {v1::CALL_ERROR_BLOB_NOT_FOUND, v1::CALL_ERROR_DATA_DAMAGED})) {
    return absl::DataLossError(status.message());
  }
  // Damage on the way, or here, is no reason to give up the coordinator's copy.
  if (absl::IsDataLoss(status)) return absl::InternalError(status.message());
  RETURN_IF_ERROR(status);
  return folder / name;
}

absl::StatusOr<Path> TaskContext::DownloadInput(const v1::FileRef& file, const Path& name,
                                                std::string_view what) const {
  absl::StatusOr<Path> path = Download(file, name);
  if (!absl::IsDataLoss(path.status())) return path;
  return BadInput("the ", what, " that were stored for the job are lost or damaged (",
                  path.status().message(), "); submit the job again");
}

absl::StatusOr<v1::FileRef> TaskContext::Upload(const Path& path, const std::string& name,
                                                const TransferProgress& progress) const {
  const TransferProgress checked = [&](int64_t done, int64_t total) {
    watchdog.Advance();
    RETURN_IF_ERROR(CheckStop());
    return progress ? progress(done, total) : absl::OkStatus();
  };
  absl::StatusOr<v1::FileRef> file;
  RETURN_IF_ERROR(KeepTrying(*this, [&] {
    file = node.link.blobs().Upload(path, name, checked);
    return file.status();
  }));
  return file;
}

FetchOptions TaskContext::DefaultFetchOptions() const {
  FetchOptions options{.progress = [this](int64_t, int64_t) { return CheckStop(); },
                       .log = [](std::string_view message) { LogInfo(message); }};
  if (task.prepare().dry_run()) options.patience = kDryRunPatience;
  options.warn = [this, patience = options.patience](std::string_view message) {
    watchdog.Excuse(patience);
    Warn(message);
  };
  return options;
}

absl::StatusOr<ModelFolder> TaskContext::FetchModel(const v1::ModelSpec& model, bool weights) {
  FetchOptions options = DefaultFetchOptions();
  options.revision = model.revision();
  options.weights = weights;
  options.check_local_weights = !task.prepare().ignore_local_weights();
  options.is_prepared = task.has_run();
  options.progress = std::bind_front(&TaskContext::ReportProgress, this, v1::PHASE_DOWNLOAD);
  const bool stored = IsS3Uri(model.source());
  if (!stored) RETURN_IF_ERROR(At("model.source", node.models.Check(model.source())));
  ASSIGN_OR_RETURN(ModelFolder fetched,
                   stored ? FetchStoredModel(*this, options) : OpenModel(model.source(), options));
  watchdog.Excuse(absl::ZeroDuration());
  if (weights) model_lease = fetched.lease;
  return fetched;
}

absl::StatusOr<std::optional<std::string>> TaskContext::FetchTemplate() const {
  if (task.inputs().chat_template().sha256().empty()) return std::nullopt;
  ASSIGN_OR_RETURN(const Path path, DownloadInput(task.inputs().chat_template(), "template.jinja"));
  ASSIGN_OR_RETURN(std::string text, ReadFile(path));
  return text;
}

Path TaskContext::InitialAdapterFolder() const {
  return task.spec().lora().has_init_from() ? folder / "initial_adapter" : Path();
}

absl::StatusOr<Path> TaskContext::FetchInitialAdapter() const {
  const Path name = InitialAdapterFolder().filename();
  if (name.empty()) return name;
  RETURN_IF_ERROR(DownloadAdapter(*this, task.inputs().adapter_config(),
                                  task.inputs().adapter_weights(), name));
  // Their names were checked when the job was admitted.
  for (const v1::FileRef& file : task.inputs().adapter_files()) {
    RETURN_IF_ERROR(DownloadInput(file, name / file.name()).status());
  }
  return folder / name;
}

absl::StatusOr<Path> TaskContext::FetchReferenceAdapter() const {
  const Path name = "reference_adapter";
  RETURN_IF_ERROR(DownloadAdapter(*this, task.inputs().reference_config(),
                                  task.inputs().reference_weights(), name));
  return folder / name;
}

}  // namespace traind::agent
