#include "worker/agent/ranks/run_task.h"

#include <algorithm>

#include "common/bytes.h"
#include "common/status_macros.h"
#include "job/base_check.h"
#include "job/job_error.h"
#include "job/requests.h"
#include "model/adapters/trained_base.h"
#include "model/adapters/training_state.h"
#include "model/weights/checkpoint.h"
#include "worker/agent/files/same_base.h"
#include "worker/agent/files/stored_files.h"
#include "worker/agent/gpu_slots.h"
#include "worker/agent/ranks/checkpoint_uploader.h"
#include "worker/agent/ranks/rank_group.h"
#include "worker/task/export_tokenizer.h"

namespace traind::agent {
namespace {

namespace fs = std::filesystem;

absl::Status CheckDisk(const TaskContext& context) {
  const v1::Preparation& preparation = context.task.run().prepared().preparation();
  // The adapter; and two checkpoints, each of three times its size.
  int64_t needed = 7 * preparation.adapter_parameters() * SizeOf(DType::kF32);
  ASSIGN_OR_RETURN(const engine::JobOptions job, JobOptionsOf(context.task.run()));
  if (job.write_merged) {
    const DType dtype = job.merged_dtype == DType::kF32 ? DType::kF32 : BaseDType(job.request);
    needed += preparation.model_parameters() * SizeOf(dtype);
  }
  if (job.gguf) {
    const std::optional<GgufType> type = job.gguf->type;
    const int64_t bytes_of_32 = type == GgufType::kF32 ? 128 : type == GgufType::kQ8 ? 34 : 64;
    needed += preparation.model_parameters() / 32 * bytes_of_32;
  }
  std::error_code error;
  const auto free = static_cast<int64_t>(fs::space(context.folder, error).available);
  if (error || needed <= free) return absl::OkStatus();
  return absl::ResourceExhaustedError(absl::StrCat(
      "the checkpoints and results need ", FormatBytes(needed), " of disk, and ", FormatBytes(free),
      " is free; make room, or give the worker another --work-dir"));
}

absl::Status EquipForCheckpoints(const TaskContext& context, v1::RankOrder& order) {
  order.set_task_id(context.task.id());
  order.set_checkpoint_folder((context.folder / "checkpoints").native());
  RETURN_IF_ERROR(CreateFolders(order.checkpoint_folder()));
  // Now, while the tokenizer is known to be the job's.
  RETURN_IF_ERROR(ExportTokenizerTo(CheckpointUploader::KeptFolder(context), order));
  const v1::RunTask& run = context.task.run();
  if (!run.has_checkpoint()) return absl::OkStatus();
  const absl::StatusOr<Path> file = context.Download(run.checkpoint(), "resumed.checkpoint");
  if (absl::IsDataLoss(file.status())) {
    return DamagedState(run.checkpoint_step(), file.status().message());
  }
  if (file.ok()) order.set_checkpoint_file(file->native());
  return file.status();
}

// Before the run, since the base's files may be replaced while it goes on.
absl::Status RecordBase(const TaskContext& context, const ModelFolder& model, const Path& output) {
  ASSIGN_OR_RETURN(const engine::JobOptions job, JobOptionsOf(context.task.run()));
  ASSIGN_OR_RETURN(const auto weights, OpenCheckpoint(model.path, model.config));
  ASSIGN_OR_RETURN(const WeightsFingerprint fingerprint, FingerprintOf(model.config, *weights));
  for (const Path& folder : {CheckpointUploader::KeptFolder(context), output / "adapter"}) {
    RETURN_IF_ERROR(WriteBaseRecord(folder, fingerprint, BaseQuantization(job.request),
                                    BaseDType(job.request)));
  }
  return absl::OkStatus();
}

// Empty where the job has no such file.
absl::StatusOr<Path> FetchPrepared(const TaskContext& context, const v1::FileRef& file,
                                   const Path& name) {
  return file.sha256().empty() ? Path() : context.DownloadInput(file, name, "tokens");
}

absl::Status EquipRankZero(TaskContext& context, v1::RankOrder& order) {
  const v1::JobSpec& spec = context.task.spec();
  ASSIGN_OR_RETURN(const ModelFolder model, context.FetchModel(spec.model(), /*weights=*/true));
  RETURN_IF_ERROR(CheckSameText(context, model, order.run().prepared()));
  RETURN_IF_ERROR(CheckSameWeights(context, model, order.run().prepared()));
  if (!spec.has_evaluation()) RETURN_IF_ERROR(CheckDisk(context));
  // Again, since the job may have waited long, and this may be another worker.
  RETURN_IF_ERROR(CheckOutputUri(context));
  ASSIGN_OR_RETURN(const Path adapter, context.FetchInitialAdapter());
  ASSIGN_OR_RETURN(const std::optional<std::string> chat_template, context.FetchTemplate());
  order.set_model_folder(model.path.native());
  order.set_initial_adapter(adapter.native());
  order.set_output_folder((context.folder / "output").native());
  if (chat_template) order.set_chat_template(*chat_template);
  ASSIGN_OR_RETURN(*order.mutable_answer_places(),
                   FetchPrepared(context, order.run().prepared().answer_places(), "answer.places"));
  if (order.run().prepared().spec().evaluation().has_reference()) {
    ASSIGN_OR_RETURN(*order.mutable_reference_adapter(), context.FetchReferenceAdapter());
  }
  if (spec.has_evaluation()) return absl::OkStatus();
  RETURN_IF_ERROR(EquipForCheckpoints(context, order));
  return RecordBase(context, model, order.output_folder());
}

absl::StatusOr<std::vector<v1::RankOrder>> MakeOrders(TaskContext& context) {
  const v1::RunTask& run = context.task.run();
  v1::RankOrder shared;
  *shared.mutable_run() = run;
  shared.set_job_id(context.task.job_id());
  const v1::PreparedJob& job = run.prepared();
  ASSIGN_OR_RETURN(*shared.mutable_train_tokens(),
                   FetchPrepared(context, job.train_tokens(), "train.tokens"));
  ASSIGN_OR_RETURN(*shared.mutable_eval_tokens(),
                   FetchPrepared(context, job.eval_tokens(), "eval.tokens"));
  ASSIGN_OR_RETURN(*shared.mutable_answer_tokens(),
                   FetchPrepared(context, job.answer_tokens(), "answer.tokens"));
  std::vector<v1::RankOrder> orders;
  for (const v1::RankSlot& slot : run.ranks()) {
    v1::RankOrder& order = orders.emplace_back(shared);
    *order.mutable_slot() = slot;
    if (run.device() == v1::DEVICE_KIND_CUDA)
      *order.mutable_gpu() = context.node.gpus.gpu(slot.slot());
    if (run.profile()) {
      order.set_trace_file((context.folder / absl::StrCat("trace.", slot.rank())).native());
    }
    if (slot.rank() == 0) RETURN_IF_ERROR(EquipRankZero(context, order));
  }
  return orders;
}

std::vector<Path> ListOutputs(const Path& folder) {
  std::vector<Path> files;
  for (const fs::directory_entry& entry : fs::recursive_directory_iterator(folder)) {
    if (entry.is_regular_file()) files.push_back(entry.path());
  }
  std::ranges::sort(files);
  return files;
}

absl::Status UploadOutputs(TaskContext& context, const Path& folder, v1::TaskEnd& end) {
  const std::vector<Path> files = ListOutputs(folder);
  int64_t total = 0;
  for (const Path& path : files) total += static_cast<int64_t>(fs::file_size(path));
  int64_t before = 0;
  const auto progress = [&](int64_t done, int64_t) {
    return context.ReportProgress(v1::PHASE_UPLOAD, before + done, total);
  };
  for (const Path& path : files) {
    ASSIGN_OR_RETURN(v1::FileRef file,
                     context.Upload(path, path.lexically_relative(folder), progress));
    before += file.size();
    *end.add_outputs() = std::move(file);
    // The coordinator may share this disk, and a merged model is large.
    fs::remove(path);
  }
  return absl::OkStatus();
}

absl::StatusOr<v1::TaskEnd> Train(TaskContext& context, std::span<const v1::RankOrder> orders,
                                  const BaseWatch& base, bool& has_adapter) {
  // Where this worker has rank 0, that is its first.
  CheckpointUploader uploader(context, orders.front());
  const FileListener listener{.on_loaded = [&] { return base.CheckReadWhole(); },
                              .on_checkpoint = [&](const v1::Step& step) { uploader.Add(step); },
                              .on_adapter = [&] { has_adapter = true; }};
  // The ranks have watchdogs of their own.
  context.watchdog.Excuse(absl::InfiniteDuration());
  ASSIGN_OR_RETURN(v1::TaskEnd end, RunRanks(context, orders, listener));
  context.watchdog.Excuse(absl::ZeroDuration());
  // After a failure, the restart matters more than the last checkpoint.
  context.trained = !end.has_error();
  if (context.trained) uploader.Flush();
  return end;
}

// A merge reads the base's files again, and its own check compares with those too.
v1::JobError RefuseMerge(const TaskContext& context) {
  const std::string folder = context.task.spec().output().merged() ? "merged" : "gguf";
  const std::string cause = absl::StrCat("the files of ", context.task.spec().model().source(),
                                         " changed while the job ran, so ", folder,
                                         "/ might not be built on the base that was "
                                         "trained; with that base in place, use trainctl merge");
  FailCheck(context, folder + "_export", cause).IgnoreError();
  v1::JobError error =
      ToJobError(At("worker " + context.node.name, FailCheck(context, kSameBaseCheck, cause)));
  error.set_worker(context.node.name);
  return error;
}

// These folders are large, and `trainctl merge` can make them again.
std::error_code RemoveMerges(const Path& folder) {
  std::error_code error;
  for (const char* name : {"merged", "gguf"}) {
    if (!error) fs::remove_all(folder / name, error);
  }
  return error;
}

// Training is the costly part, and `trainctl merge` can do the rest.
void SalvageAdapter(TaskContext& context, const Path& folder, v1::TaskEnd& end) {
  if (RemoveMerges(folder) || !UploadOutputs(context, folder, end).ok()) end.clear_outputs();
}

// Leaves in `folder` only what the coordinator keeps too. A failure becomes the error of `end`.
absl::Status MoveToOutputUri(TaskContext& context, const Path& folder, v1::TaskEnd& end) {
  const absl::Status stored = StoreResults(context, folder, ListOutputs(folder));
  RETURN_IF_ERROR(context.CheckStop());
  if (const std::error_code error = RemoveMerges(folder)) {
    return absl::ErrnoToStatus(error.value(), "cannot remove a merged model");
  }
  if (stored.ok()) return absl::OkStatus();
  *end.mutable_error() = ToJobError(At("worker " + context.node.name, stored));
  end.mutable_error()->set_worker(context.node.name);
  if (!absl::IsInvalidArgument(stored))
    end.mutable_error()->set_reason(v1::ERROR_REASON_STORAGE_FAILED);
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<v1::TaskEnd> RunAttempt(TaskContext& context) {
  // Only the worker of rank 0 touches the model.
  const bool first = context.task.run().ranks(0).rank() == 0;
  const BaseWatch base = first ? BaseWatch(context) : BaseWatch();
  ASSIGN_OR_RETURN(const std::vector<v1::RankOrder> orders, MakeOrders(context));
  bool has_adapter = false;
  ASSIGN_OR_RETURN(v1::TaskEnd end, Train(context, orders, base, has_adapter));
  const v1::OutputSpec& output = context.task.spec().output();
  if (has_adapter && (output.merged() || output.gguf()) && base.HasChanged()) {
    *end.mutable_error() = RefuseMerge(context);
  }
  const bool has_results = !end.has_error() && !end.stopped() && first;
  if (has_results && output.has_uri()) {
    RETURN_IF_ERROR(MoveToOutputUri(context, orders.front().output_folder(), end));
  }
  if (end.has_error() && has_adapter) SalvageAdapter(context, orders.front().output_folder(), end);
  if (end.has_error() || end.stopped()) return end;
  for (const v1::RankOrder& order : orders) {
    // An evaluation's results have gone as they came.
    if (order.slot().rank() == 0 && !context.task.spec().has_evaluation()) {
      RETURN_IF_ERROR(UploadOutputs(context, order.output_folder(), end));
    }
    if (order.trace_file().empty()) continue;
    ASSIGN_OR_RETURN(*end.add_traces(), context.Upload(order.trace_file(), "trace"));
  }
  return end;
}

}  // namespace traind::agent
