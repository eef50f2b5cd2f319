#include "worker/engine/generate/generate.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "common/status_macros.h"
#include "worker/engine/base/loader.h"
#include "worker/engine/checks/choose_ops.h"
#include "worker/engine/decoder/decoder.h"
#include "worker/engine/parallel/single_rank.h"
#include "worker/model/checkpoint.h"

namespace traind::engine {
namespace {

// A long prompt goes through in pieces of this many tokens, which bounds the workspace.
constexpr int64_t kPromptPiece = 512;

class WarningsOnly : public Observer {
 public:
  explicit WarningsOnly(const GenerateTask& task) : task_(task) {}

  void OnProgress(Phase, int64_t, int64_t) override {}
  void OnStep(const StepReport&) override {}
  void OnWarning(const std::string& message) override { task_.on_warning(message); }
  void OnCheck(const Check& check) override {
    if (check.outcome != Check::Outcome::kPassed) OnWarning(check.detail);
  }

 private:
  const GenerateTask& task_;
};

// Tokens from position `first` on, of which only the last needs its logits.
MicroBatch Continuation(std::span<const int32_t> ids, int64_t first) {
  const auto count = static_cast<int32_t>(ids.size());
  MicroBatch batch{.ids = {ids.begin(), ids.end()},
                   .positions = std::vector<int32_t>(count),
                   .dropout_keys = std::vector<int32_t>(count),
                   .offsets = {0, count},
                   .trained_tokens = {count - 1},
                   .targets = {0},
                   .trained_dropout_keys = {0}};
  std::iota(batch.positions.begin(), batch.positions.end(), first);
  return batch;
}

absl::Status Decode(const GenerateTask& task, Decoder& decoder, const Adapters* adapters,
                    KeyValueCache& cache, const std::function<void(int32_t)>& on_token) {
  std::vector<int32_t> ids = task.prompt;
  while (std::ssize(ids) < std::ssize(task.prompt) + task.max_new_tokens) {
    const auto piece = std::span(ids).subspan(
        cache.length, std::min(kPromptPiece, std::ssize(ids) - cache.length));
    ASSIGN_OR_RETURN(const std::vector<float> logits,
                     decoder.Logits(Continuation(piece, cache.length), adapters, cache));
    if (cache.length < std::ssize(ids)) continue;
    if (!std::isfinite(std::reduce(logits.begin(), logits.end(), 0.0))) {
      return absl::DataLossError("the model's logits are not finite");
    }
    ids.push_back(static_cast<int32_t>(std::ranges::max_element(logits) - logits.begin()));
    if (std::ranges::count(task.stop_tokens, ids.back()) > 0) break;
    on_token(ids.back());
  }
  return absl::OkStatus();
}

absl::StatusOr<std::unique_ptr<Adapters>> LoadAdapters(const Path& folder,
                                                       const PlanRequest& request, DType dtype,
                                                       Device& device, const Ops& ops) {
  if (folder.empty()) return nullptr;
  auto adapters = std::make_unique<Adapters>(request.model, request.lora, dtype, device);
  std::vector<float> values(adapters->layout().elements);
  RETURN_IF_ERROR(ReadAdapterValues(folder, request.model, request.lora, values));
  adapters->Upload(values);
  adapters->Publish(ops);
  return adapters;
}

}  // namespace

absl::Status GenerateOn(const GenerateTask& task, Device& device,
                        const std::function<void(int32_t)>& on_token) {
  const ModelConfig& model = task.model;
  if (task.prompt.empty()) return BadInput("the prompt has no tokens");
  if (std::ranges::max(task.prompt) >= model.vocab_size) {
    return BadInput("the prompt has a token that the model's vocabulary lacks");
  }
  const int64_t positions = std::ssize(task.prompt) + task.max_new_tokens;
  PlanRequest request{.model = model, .data = {.longest_row = positions}, .device = task.device};
  if (!task.adapter_folder.empty()) {
    ASSIGN_OR_RETURN(request.lora, ReadAdapterConfig(task.adapter_folder, model));
  }
  // With no backward pass, all blocks can share one set of buffers.
  const Plan plan{.base_dtype = BaseDType(request),
                  .activation_dtype = ActivationDType(request),
                  .micro_batch_tokens = std::min(kPromptPiece, std::ssize(task.prompt)),
                  .recomputed_blocks = model.layers - 1};
  SingleRank alone;
  WarningsOnly observer(task);
  ASSIGN_OR_RETURN(const ChosenOps chosen,
                   ChooseOps(request, plan, task.threads, device, alone, observer));
  const Ops& ops = chosen.ops;
  ASSIGN_OR_RETURN(const auto adapters,
                   LoadAdapters(task.adapter_folder, request, plan.activation_dtype, device, ops));

  Profiler profiler(device, 0, false);
  Base base(request, plan, device, alone, profiler);
  ASSIGN_OR_RETURN(const auto weights, OpenCheckpoint(task.model_folder, model));
  RETURN_IF_ERROR(
      LoadBase(model, weights.get(), base, device, alone, [](int64_t, int64_t) {}).status());

  Matrix all =
      Matrix::Dense(nullptr, plan.activation_dtype, model.layers * positions, 2 * model.kv_size());
  const Buffer memory = device.Allocate(all.bytes());
  all.data = memory.get();
  KeyValueCache cache;
  for (int layer = 0; layer < model.layers; ++layer) {
    cache.layers.push_back(all.Rows(layer * positions, positions));
  }
  Decoder decoder(request, plan, base, device, ops);
  return Decode(task, decoder, adapters.get(), cache, on_token);
}

}  // namespace traind::engine
