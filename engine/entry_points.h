#ifndef TRAIND_ENGINE_ENTRY_POINTS_H_
#define TRAIND_ENGINE_ENTRY_POINTS_H_

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "engine/parallel/rendezvous.h"
#include "engine/reports.h"
#include "engine/sampling.h"
#include "engine/task.h"

// The engine's edge: nothing behind it throws past it, and nothing in front of it sees LibTorch.
namespace traind::engine {

class Collectives;
class Device;
struct RankContext;

struct GpuInfo {
  // CUDA's.
  int index = 0;
  std::string name;
  // As in `nvidia-smi -L`.
  std::string uuid;
  int64_t total_bytes = 0;
  // Why it cannot be used, as far as that shows before it is opened; or else empty.
  std::string fault;
};

// The GPUs that CUDA_VISIBLE_DEVICES allows; none on a machine that has none. It opens no context.
// GPUs that are there but that CUDA cannot count are an error that says why.
absl::StatusOr<std::vector<GpuInfo>> ListGpus();

// Leaves this process with a context on `gpu`, and gives the memory that is then free. An error
// names the GPU and says why it cannot be used.
absl::StatusOr<int64_t> OpenGpu(const GpuInfo& gpu);

// One rank of a gang, which serves one run after another. After an error it is of no more use.
class Rank {
 public:
  explicit Rank(Rendezvous& rendezvous);
  ~Rank();

  // Allocates, loads, checks, trains and exports. Only the first run meets the other ranks and
  // loads the base, so later tasks must have its model, its place in the gang and its RunControl.
  // kAborted means that this rank only lost touch with another, whose own error is the cause. A
  // rank whose peer has died may also wait until it is killed.
  absl::StatusOr<RankSummary> Run(const RankTask& task, Observer& observer);
  // Between two runs: gives back all memory but the base's.
  absl::Status Rest();

 private:
  absl::Status Start(const RankTask& task, Observer& observer);

  Rendezvous& rendezvous_;
  std::unique_ptr<Device> device_;
  std::unique_ptr<Collectives> ranks_, watched_;
  std::unique_ptr<RankContext> context_;
};

struct GeneratorOptions {
  // Gives the model, the device, and how the base is held.
  PlanRequest request;
  Path model_folder;
  // Empty for the base alone.
  Path adapter_folder;
  int cuda_device = 0;
  int threads = 1;
  // Hears of any fused op that differs from its twin, and is replaced by it.
  std::function<void(const std::string&)> on_warning = [](const std::string&) {};
};

// A model that is loaded on one device, to answer prompts.
class Generator {
 public:
  // A model that leaves no room for a cache is bad input.
  static absl::StatusOr<std::unique_ptr<Generator>> Open(const GeneratorOptions& options);
  virtual ~Generator() = default;

  // As Engine::Sample. The cache outlasts the call, so a conversation's earlier turns are not
  // computed again.
  virtual absl::StatusOr<std::vector<Completion>> Sample(const Sampling& sampling) = 0;
};

struct MergeTask {
  ModelConfig model;
  Path model_folder;
  Path adapter_folder;
  // Gets the weights and configs, but no tokenizer.
  Path output_folder;
  // Unset is `auto_dtype`, or else the checkpoint's; but fp32 if that loses the adapter's effect.
  std::optional<DType> dtype;
  int threads = 1;
  // The checkpoint is packed so, and expanded again, before the adapter is added.
  Quantization quantization = Quantization::kNone;
  std::optional<DType> auto_dtype;
  // As RankTask's.
  TokenRows probe_rows;
  // Where it is set, the folder gets model.gguf alone, and the dtypes above are not read.
  std::optional<GgufOptions> gguf;
};

// Writes the base with the adapter added in, a chunk at a time; then reopens and checks it. A dtype
// that was named and would lose the adapter's effect is kDataLoss, and nothing is written.
// An adapter on a tied head unties it.
absl::StatusOr<MergeOutcome> Merge(const MergeTask& task);

}  // namespace traind::engine

#endif  // TRAIND_ENGINE_ENTRY_POINTS_H_
