#ifndef TRAIND_TESTS_ENGINE_CUDA_SHARED_PASS_H_
#define TRAIND_TESTS_ENGINE_CUDA_SHARED_PASS_H_

#include <cmath>
#include <numeric>
#include <vector>

#include "tests/engine/cuda/sampling.h"

namespace traind::engine {

// Gives the loss and gradient norm of an adapter for each length, which has one row of that length.
inline std::vector<double> TrainInOnePass(Engine& engine, const std::vector<int>& lengths) {
  const LoraConfig& lora = engine.request().lora;
  std::vector<AdapterId> ids;
  Batch batch;
  for (const int length : lengths) {
    std::vector<float> values(LayOutAdapters(engine.request().model, lora).elements);
    for (size_t i = 0; i < values.size(); ++i) values[i] = 0.1f * SignedUniform(Mix(length, i));
    batch.UseAdapter(static_cast<int32_t>(ids.size()));
    ids.push_back(Must(engine.Create(lora, values, OptimizerSpec())));
    Example row;
    for (int i = 0; i < length; ++i) row.ids.push_back(static_cast<int32_t>(Mix(length, i) % 50));
    row.labels = row.ids;
    row.labels[1] = kUntrained;
    batch.Add(row);
  }
  EXPECT_OK(engine.ForwardBackward(ids, batch, std::vector<float>(batch.scored.size(), 1)));
  std::vector<double> figures;
  for (const AdapterId id : ids) {
    const Measures measures = Must(engine.Step(id, {}));
    const std::vector<float>& squares = measures.grad_squares;
    figures.push_back(measures.loss_sum);
    figures.push_back(std::sqrt(std::accumulate(squares.begin(), squares.end(), 0.0)));
  }
  return figures;
}

// The later rows begin at odd tokens.
inline void ExpectASharedPassToChangeNothing(Device& device, DType dtype,
                                             const TinyTraining& model) {
  SCOPED_TRACE(model.keys);
  WithTinyEngine(device, dtype, model, [&](Engine& engine) {
    const std::vector<int> lengths = {8, 21, 14};
    const std::vector<double> together = TrainInOnePass(engine, lengths);
    for (size_t place = 0; const int length : lengths) {
      for (const double alone : TrainInOnePass(engine, {length})) {
        EXPECT_NEAR(together.at(place++) / alone, 1, dtype == DType::kBf16 ? 0.01 : 1e-3) << length;
      }
    }
  });
}

}  // namespace traind::engine

#endif  // TRAIND_TESTS_ENGINE_CUDA_SHARED_PASS_H_
