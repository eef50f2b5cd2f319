#ifndef TRAIND_TESTS_ENGINE_CUDA_SAMPLING_H_
#define TRAIND_TESTS_ENGINE_CUDA_SAMPLING_H_

#include <vector>

#include "common/random.h"
#include "engine/base/loader.h"
#include "engine/core/engine.h"
#include "tests/engine/cuda/training.h"

// Whole samplers on tiny models, compared with the CPU's training pass in fp32.
namespace traind::engine {

// Gives body(engine), for the base alone.
template <typename Body>
auto WithTinyEngine(Device& device, DType dtype, const TinyTraining& model, const Body& body) {
  PlanRequest request = TinyTask(TempFolder(), device.kind(), dtype, model).request;
  request.data.longest_row = request.data.largest_step_tokens = request.sample_positions = 80;
  request.samples = 4;
  const Plan plan = Must(MakePlan(request));
  const Ops ops = device.FusedOps();
  SingleRank rank;
  Profiler profiler(device, 0, false);
  RunControl control;
  Base base(request, plan, device, rank, profiler);
  bench::RandomWeights weights;
  Must(LoadBase(request.model, &weights, base, device, rank, [](int64_t, int64_t) {}));
  Engine engine(request, plan, {device, ops, base, rank, profiler, control});
  return body(engine);
}

// Two samples share a prompt of more than a page, and one crosses into its second page.
inline void ExpectTheCpusLogProbs(Device& device, DType dtype, const TinyTraining& model) {
  SCOPED_TRACE(model.keys);
  std::vector<SampleRequest> requests;
  for (const int length : {2, 70, 70, 62}) {
    SampleRequest& request = requests.emplace_back(
        SampleRequest{.max_tokens = 4, .temperature = 1, .seed = requests.size(), .top_p = 0.9f});
    for (int i = 0; i < length; ++i) request.prompt.push_back(Mix(length, i) % 50);
  }
  const std::vector<Completion> completions =
      WithTinyEngine(device, dtype, model,
                     [&](Engine& engine) { return Must(engine.Sample({kNoAdapter}, {requests})); });
  WithTinyEngine(*OpenCpuDevice(/*threads=*/1), DType::kF32, model, [&](Engine& engine) {
    for (size_t i = 0; i < requests.size(); ++i) {
      const std::vector<int32_t>& tokens = completions.at(i).tokens;
      ASSERT_EQ(std::ssize(tokens), requests[i].max_tokens);
      Example row{requests[i].prompt, std::vector(requests[i].prompt.size(), kUntrained)};
      for (auto* part : {&row.ids, &row.labels})
        part->insert(part->end(), tokens.begin(), tokens.end());
      Batch batch;
      batch.Add(row);
      EXPECT_THAT(completions[i].log_probs,
                  testing::Pointwise(testing::FloatNear(dtype == DType::kBf16 ? 0.01f : 1e-5f),
                                     Must(engine.Forward({kNoAdapter}, batch)).log_probs))
          << "request " << i;
    }
  });
}

}  // namespace traind::engine

#endif  // TRAIND_TESTS_ENGINE_CUDA_SAMPLING_H_
