#ifndef TRAIND_WORKER_AGENT_PREPARE_INITIAL_ADAPTER_H_
#define TRAIND_WORKER_AGENT_PREPARE_INITIAL_ADAPTER_H_

#include "absl/status/statusor.h"
#include "model/adapters/lora.h"
#include "model/adapters/trained_base.h"
#include "worker/agent/task_context.h"

namespace traind::agent {

// Checks every tensor.
absl::StatusOr<LoraConfig> ReadWholeAdapter(const Path& folder, const ModelConfig& model);

// The adapter of `lora.init_from`, while its job is prepared. For a job that has none, nothing is
// adopted or checked.
class InitialAdapter {
 public:
  static absl::StatusOr<InitialAdapter> Fetch(TaskContext& context);

  const Path& folder() const { return folder_; }

  // Without its weights, and at the adapter's revision unless the job names another.
  absl::StatusOr<ModelFolder> FetchBase() const;
  // Checks every tensor. There must be an adapter.
  absl::StatusOr<LoraConfig> Read(const ModelConfig& model) const;
  // Gives the job what it leaves open of how the adapter's base was held, and its rows were framed.
  void Complete(const ModelFolder& base, v1::JobSpec& spec) const;
  // Refuses another base than the adapter's, unless the job asks for it. Call it once the weights
  // are there, if they are to be fetched at all.
  absl::Status CheckBase(const ModelFolder& model, v1::PreparedJob& job) const;

 private:
  InitialAdapter(TaskContext& context, Path folder)
      : context_(context), folder_(std::move(folder)) {}

  // Names the key, and the folder as the user knows it.
  absl::Status Explain(const absl::Status& status) const;

  TaskContext& context_;
  Path folder_;
  TrainedBase trained_;
};

// Warns where the adapter's model card shows a setting that this job has probably forgotten.
void WarnOfDroppedSettings(const Path& adapter, v1::PreparedJob& job);

}  // namespace traind::agent

#endif  // TRAIND_WORKER_AGENT_PREPARE_INITIAL_ADAPTER_H_
