#ifndef TRAIND_ENGINE_TRAIN_WRONG_ROWS_H_
#define TRAIND_ENGINE_TRAIN_WRONG_ROWS_H_

#include <set>

#include "engine/train/evaluation.h"

namespace traind::engine {

// The first few rows that an evaluation found wrong, to show what the model answers to them.
class WrongRows {
 public:
  explicit WrongRows(const Run& run) : run_(run) {}

  // For the next evaluation, which replaces what the last one found.
  EvaluationListener Listen();
  // Reports each as a finding, with its first wrong answer, unless that comes out right when it is
  // generated. It takes no more memory than was planned, and gives up rather than fail.
  absl::Status Report(const TokenFile& file, int64_t step) const;

 private:
  const Run& run_;
  // This rank's: the row in the upper half, and the position of its miss in the lower.
  std::set<uint64_t> misses_;
};

}  // namespace traind::engine

#endif  // TRAIND_ENGINE_TRAIN_WRONG_ROWS_H_
