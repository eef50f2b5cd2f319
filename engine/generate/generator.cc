#include "common/host_resources.h"
#include "common/status_macros.h"
#include "engine/base/loader.h"
#include "engine/checks/choose_ops.h"
#include "engine/core/engine.h"
#include "engine/cuda/cuda_backend.h"
#include "engine/device/catch_errors.h"
#include "engine/device/cpu_device.h"
#include "engine/entry_points.h"
#include "engine/parallel/single_rank.h"
#include "model/weights/checkpoint.h"
#include "plan/footprint.h"
#include "plan/held_base.h"
#include "plan/sampling_plan.h"

namespace traind::engine {
namespace {

class WarningsOnly : public Observer {
 public:
  explicit WarningsOnly(const GeneratorOptions& options) : options_(options) {}

  void OnProgress(Phase, int64_t, int64_t) override {}
  void OnStep(const StepReport&) override {}
  void OnWarning(const std::string& message) override { options_.on_warning(message); }
  void OnCheck(const Check& check) override {
    if (check.outcome != Check::Outcome::kPassed) OnWarning(check.detail);
  }

 private:
  const GeneratorOptions& options_;
};

// What the sampler may take of the memory that the model will leave free. The rest is for the
// libraries, and on a CPU for other programs.
absl::StatusOr<int64_t> RoomForSampling(const PlanRequest& request, const Plan& plan,
                                        Device& device) {
  const bool on_cpu = device.kind() == DeviceKind::kCpu;
  ASSIGN_OR_RETURN(const int64_t free, on_cpu ? AvailableMemory() : device.FreeBytes());
  const StageList stages = DeclareStages(request, plan.base_dtype);
  const BaseMemory base =
      HeldBase(request.model, stages.base, plan.quantization).MemoryOfRanks(plan).front();
  const int64_t model = base.shard + base.buffers() + AdapterBytes(request, plan);
  const int64_t room = (free - model) / 5 * 4;
  if (room >= SamplingBytes(request, stages, plan, SmallestCache(kPageTokens))) return room;
  return BadInput("the model needs ", FormatBytes(model), " and room for its cache, but the ",
                  on_cpu ? "machine" : "GPU", " has ", FormatBytes(free), " free. Try ",
                  plan.base_dtype == DType::kF32    ? "--dtype bf16"
                  : ShrinksAsNf4(plan.quantization) ? "--quantization nf4"
                                                    : "a larger device");
}

class LoadedModel : public Generator {
 public:
  explicit LoadedModel(std::unique_ptr<Device> device) : device_(std::move(device)) {}

  absl::Status Load(const GeneratorOptions& options) {
    PlanRequest request = options.request;
    const ModelConfig& model = request.model;
    request.forward_only = true;
    if (!options.adapter_folder.empty()) {
      ASSIGN_OR_RETURN(request.lora, ReadAdapterConfig(options.adapter_folder, model));
    }
    Plan plan{.base_dtype = BaseDType(request),
              .activation_dtype = ActivationDType(request),
              .quantization = BaseQuantization(request)};
    WarningsOnly observer(options);
    ASSIGN_OR_RETURN(chosen_,
                     ChooseOps(request, plan, options.threads, *device_, alone_, observer));
    ASSIGN_OR_RETURN(const auto weights, OpenCheckpoint(options.model_folder, model));
    ASSIGN_OR_RETURN(plan.sampling_bytes, RoomForSampling(request, plan, *device_));
    base_ = std::make_unique<Base>(request, plan, *device_, alone_, profiler_);
    engine_ = std::make_unique<Engine>(
        request, plan, Backend{*device_, chosen_.ops, *base_, alone_, profiler_, control_});
    if (!options.adapter_folder.empty()) {
      std::vector<float> values(LayOutAdapters(model, request.lora).elements);
      RETURN_IF_ERROR(ReadAdapterValues(options.adapter_folder, model, request.lora, values,
                                        RowsOf(*weights, model)));
      ASSIGN_OR_RETURN(adapter_, engine_->Create(request.lora, values, /*optimizer=*/std::nullopt));
    }
    return LoadBase(model, weights.get(), *base_, *device_, alone_, [](int64_t, int64_t) {})
        .status();
  }

  absl::StatusOr<std::vector<Completion>> Sample(const Sampling& sampling) override {
    return engine_->Sample({adapter_}, sampling);
  }

 private:
  std::unique_ptr<Device> device_;
  SingleRank alone_;
  Profiler profiler_{*device_, 0, false};
  RunControl control_;
  ChosenOps chosen_;
  std::unique_ptr<Base> base_;
  std::unique_ptr<Engine> engine_;
  AdapterId adapter_ = kNoAdapter;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Generator>> Generator::Open(const GeneratorOptions& options) {
  return CatchErrors([&]() -> absl::StatusOr<std::unique_ptr<Generator>> {
    ASSIGN_OR_RETURN(auto device, options.request.device == DeviceKind::kCuda
                                      ? OpenCudaDevice(options.cuda_device)
                                      : OpenCpuDevice(options.threads));
    auto model = std::make_unique<LoadedModel>(std::move(device));
    RETURN_IF_ERROR(model->Load(options));
    return model;
  });
}

}  // namespace traind::engine
