#include "client/job_files.h"

#include "client/paths.h"
#include "common/status_macros.h"
#include "job/spec/adapter_files.h"
#include "job/spec/dataset_uri.h"
#include "job/spec/job_spec.h"

namespace traind::client {
namespace {

// Reports one file's progress as part of several files'.
TransferProgress PartOf(const TransferProgress& whole, int64_t before, int64_t total) {
  if (!whole) return {};
  return [&whole, before, total](int64_t done, int64_t) { return whole(before + done, total); };
}

}  // namespace

absl::StatusOr<v1::JobInputs> UploadInputs(const Client& client, const v1::JobSpec& spec,
                                           const TransferProgress& progress) {
  v1::JobInputs inputs;
  std::vector<std::pair<Path, v1::FileRef*>> files;
  const v1::DataSpec& data = spec.data();
  for (const std::string& file : TrainFiles(spec)) {
    if (IsRemoteData(file)) continue;
    files.emplace_back(
        file, data.train_files().empty() ? inputs.mutable_train() : inputs.add_train_files());
  }
  for (const std::string& file : EvalFiles(spec)) {
    if (IsRemoteData(file)) continue;
    files.emplace_back(file,
                       data.eval_files().empty() ? inputs.mutable_eval() : inputs.add_eval_files());
  }
  if (HasTemplateFile(spec)) {
    files.emplace_back(data.template_(), inputs.mutable_chat_template());
  }
  if (spec.lora().has_init_from()) {
    const Path adapter = spec.lora().init_from();
    files.emplace_back(adapter / "adapter_config.json", inputs.mutable_adapter_config());
    files.emplace_back(AdapterWeightsIn(adapter), inputs.mutable_adapter_weights());
    for (const std::string& name : ListAdapterFiles(adapter)) {
      files.emplace_back(adapter / name, inputs.add_adapter_files());
      files.back().second->set_name(name);
    }
  }
  if (spec.evaluation().has_reference()) {
    const Path reference = spec.evaluation().reference();
    files.emplace_back(reference / "adapter_config.json", inputs.mutable_reference_config());
    files.emplace_back(AdapterWeightsIn(reference), inputs.mutable_reference_weights());
  }

  int64_t total = 0;
  for (const auto& [path, ref] : files) {
    ASSIGN_OR_RETURN(const File file, File::OpenToRead(path));
    ASSIGN_OR_RETURN(const int64_t size, file.Size());
    total += size;
  }
  int64_t done = 0;
  for (const auto& [path, ref] : files) {
    const std::string name = ref->name().empty() ? ShownPath(path) : ref->name();
    ASSIGN_OR_RETURN(*ref, client.Upload(path, name, PartOf(progress, done, total)));
    done += ref->size();
  }
  return inputs;
}

absl::Status CheckInputsSpared(const v1::JobSpec& spec, const OutputFolder& folder) {
  for (const JobKey& key : JobKeys()) {
    if (!key.setting.path() || key.name.starts_with("output.")) continue;
    for (const std::string& name : key.TextsIn(spec)) {
      if (name.starts_with('/')) RETURN_IF_ERROR(folder.CheckSpares(key.name, name));
    }
  }
  return absl::OkStatus();
}

absl::StatusOr<Installation> FetchResults(const Client& client, const std::string& job_id,
                                          const OutputFolder& folder,
                                          const TransferProgress& progress,
                                          std::optional<int64_t> checkpoint_step) {
  ASSIGN_OR_RETURN(const v1::Job job, client.Get(job_id));
  RETURN_IF_ERROR(CheckInputsSpared(job.spec(), folder));
  ASSIGN_OR_RETURN(const std::vector<v1::FileRef> files,
                   client.ListArtifacts(job_id, checkpoint_step));
  int64_t total = 0;
  for (const v1::FileRef& file : files) total += file.size();
  int64_t done = 0;
  return folder.Install(files, [&](const v1::FileRef& file, const Path& path) {
    const int64_t before = std::exchange(done, done + file.size());
    return client.Download(file, path, PartOf(progress, before, total));
  });
}

}  // namespace traind::client
