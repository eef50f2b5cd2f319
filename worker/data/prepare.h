#ifndef TRAIND_WORKER_DATA_PREPARE_H_
#define TRAIND_WORKER_DATA_PREPARE_H_

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "common/file.h"
#include "worker/data/data_options.h"
#include "worker/model/config.h"

namespace traind {

struct DataReport {
  int64_t rows = 0;
  int64_t tokens = 0;
  int64_t trained_tokens = 0;
  int64_t longest_row = 0;
  int64_t dropped_rows = 0;
  int64_t truncated_rows = 0;
  // False where every row was token ids.
  bool has_text = false;
  // How rows were read, such as "prompt and completion, as a user and an assistant turn".
  std::string reading;
  std::vector<std::string> warnings;
};

// Called now and then with bytes done and in all. An error stops the work.
using ProgressFn = std::function<absl::Status(int64_t done, int64_t total)>;

// Turns the rows of `input` into the token file `output`. Messages call the input `shown_name`.
absl::StatusOr<DataReport> PrepareData(const Path& input, const std::string& shown_name,
                                       const ModelConfig& model, const DataOptions& options,
                                       const Path& output, const ProgressFn& progress);

}  // namespace traind

#endif  // TRAIND_WORKER_DATA_PREPARE_H_
