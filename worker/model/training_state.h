#ifndef TRAIND_WORKER_MODEL_TRAINING_STATE_H_
#define TRAIND_WORKER_MODEL_TRAINING_STATE_H_

#include <cstdint>
#include <span>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "common/file.h"

// The file of a job's checkpoint; docs/recovery.md gives its layout. Its numbers are the adapters'
// values, as LayOutAdapters places them, and then their first and their second moments.
namespace traind {

struct TrainingStateHeader {
  // The last one taken. Which rows come next, and their dropout, follow from it.
  int64_t step = 0;
  // A hash of the base's weights.
  uint64_t base = 0;
  // The SHA-256 of the training tokens.
  std::string data;
  // Names the attempt, so that no two checkpoints are the same file and each can be removed alone.
  std::string writer;
};

// A failure leaves no file.
absl::Status WriteTrainingState(const Path& path, const TrainingStateHeader& header,
                                std::span<const float> numbers);

// Checks the whole file, which must be of `step` and for adapters of `elements` values, and fills
// `numbers` with as many of its first numbers as fit.
absl::StatusOr<TrainingStateHeader> ReadTrainingState(const Path& path, int64_t step,
                                                      int64_t elements, std::span<float> numbers);

// The error of a checkpoint that can never be read, so that an older one should be tried.
absl::Status DamagedState(int64_t step, std::string_view cause);
bool IsDamagedState(const absl::Status& status);

}  // namespace traind

#endif  // TRAIND_WORKER_MODEL_TRAINING_STATE_H_
