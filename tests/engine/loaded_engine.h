#ifndef TRAIND_TESTS_ENGINE_LOADED_ENGINE_H_
#define TRAIND_TESTS_ENGINE_LOADED_ENGINE_H_

#include <memory>
#include <vector>

#include "common/random.h"
#include "engine/base/loader.h"
#include "engine/core/engine.h"
#include "engine/device/cpu_device.h"
#include "engine/parallel/single_rank.h"
#include "tests/engine/tiny_job.h"

namespace traind::engine {

// One rank's engine on a CPU, with seeded weights.
struct LoadedEngine {
  LoadedEngine(const PlanRequest& request, const Plan& plan, Collectives& ranks = Alone())
      : base(request, plan, *device, ranks, profiler),
        engine(request, plan, {*device, ops, base, ranks, profiler, control}) {
    SeededWeights weights;
    Must(LoadBase(request.model, ranks.rank() == 0 ? &weights : nullptr, base, *device, ranks,
                  [](int64_t, int64_t) {}));
  }

  static Collectives& Alone() {
    static SingleRank alone;
    return alone;
  }

  // With seeded values, so that B is not zero.
  AdapterId Create(const LoraConfig& lora, uint64_t seed) {
    std::vector<float> values(LayOutAdapters(engine.request().model, lora).elements);
    for (size_t i = 0; i < values.size(); ++i) values[i] = 0.2f * SignedUniform(Mix(seed, i));
    return Must(engine.Create(lora, values, OptimizerSpec()));
  }

  const std::unique_ptr<Device> device = OpenCpuDevice(1);
  const Ops ops = device->FusedOps();
  Profiler profiler{*device, 0, false};
  RunControl control;
  Base base;
  Engine engine;
};

}  // namespace traind::engine

#endif  // TRAIND_TESTS_ENGINE_LOADED_ENGINE_H_
