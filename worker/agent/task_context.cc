#include "worker/agent/task_context.h"

#include "common/status_macros.h"
#include "worker/model/peft_adapter.h"

namespace traind::agent {

absl::Status TaskContext::CheckStop() const {
  return stop.stop_requested() ? absl::CancelledError("the task was stopped") : absl::OkStatus();
}

absl::Status TaskContext::ReportProgress(v1::Phase phase, int64_t done, int64_t total) {
  if (auto update = throttle.Pass(phase, done, total)) outbox.Post(*std::move(update));
  return CheckStop();
}

absl::StatusOr<Path> TaskContext::Download(const v1::FileRef& file, const Path& name) const {
  RETURN_IF_ERROR(node.link.blobs().Download(file, folder / name,
                                             [&](int64_t, int64_t) { return CheckStop(); }));
  return folder / name;
}

absl::StatusOr<v1::FileRef> TaskContext::Upload(const Path& path, const std::string& name) const {
  return node.link.blobs().Upload(path, name, [&](int64_t, int64_t) { return CheckStop(); });
}

absl::StatusOr<ModelFolder> TaskContext::FetchModel(const v1::ModelSpec& model, bool weights) {
  RETURN_IF_ERROR(At("model.source", node.models.Check(model.source())));
  const auto progress = [&](int64_t done, int64_t total) {
    return ReportProgress(v1::PHASE_DOWNLOAD, done, total);
  };
  return OpenModel(model.source(), {.revision = model.revision(),
                                    .weights = weights,
                                    .check_local_weights = !task.prepare().ignore_local_weights(),
                                    .progress = progress});
}

absl::StatusOr<std::optional<std::string>> TaskContext::FetchTemplate() const {
  if (task.inputs().chat_template().sha256().empty()) return std::nullopt;
  ASSIGN_OR_RETURN(const Path path, Download(task.inputs().chat_template(), "template.jinja"));
  ASSIGN_OR_RETURN(std::string text, ReadFile(path));
  return text;
}

absl::StatusOr<Path> TaskContext::FetchInitialAdapter() const {
  if (!task.spec().lora().has_init_from()) return Path();
  const Path name = "initial_adapter";
  RETURN_IF_ERROR(Download(task.inputs().adapter_config(), name / kAdapterConfigFile).status());
  RETURN_IF_ERROR(Download(task.inputs().adapter_weights(), name / kAdapterWeightsFile).status());
  return folder / name;
}

}  // namespace traind::agent
