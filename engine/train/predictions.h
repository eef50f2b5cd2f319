#ifndef TRAIND_ENGINE_TRAIN_PREDICTIONS_H_
#define TRAIND_ENGINE_TRAIN_PREDICTIONS_H_

#include <functional>
#include <vector>

#include "engine/train/run.h"
#include "plan/answers.h"

namespace traind::engine {

// A row, and those of its answers that the model is to give.
struct Question {
  int64_t row = 0;
  std::vector<int32_t> ids;
  std::vector<ExpectedAnswer> answers;
};

// Answers the questions greedily, with the run's adapter. Rank 0's `sink` gets the predictions in
// order, each as soon as it and those before it are whole.
absl::Status Predict(const Run& run, const std::vector<Question>& questions,
                     const std::function<absl::Status(const Prediction&)>& sink);

}  // namespace traind::engine

#endif  // TRAIND_ENGINE_TRAIN_PREDICTIONS_H_
