#ifndef TRAIND_WORKER_DATA_PREPARE_H_
#define TRAIND_WORKER_DATA_PREPARE_H_

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "common/file.h"
#include "job/data_options.h"
#include "model/config.h"
#include "traind/v1/reports.pb.h"
#include "worker/data/source_row.h"

namespace traind {

struct DataFile {
  Path path;
  // What the user calls it.
  std::string name;
  int64_t size = 0;
  std::string sha256;
  // Only these rows are read, counted from 0.
  int64_t first_row = 0;
  int64_t end_row = INT64_MAX;
};

struct DataRequest {
  std::vector<DataFile> train;
  // At most one of these two is set.
  std::vector<DataFile> eval;
  std::optional<double> eval_fraction;
  // The token files to write. Temporary files go beside them.
  Path train_tokens;
  Path eval_tokens;
  // Where set, the files are read a second time, to give it each evaluation row in order.
  SourceRowFn on_eval_row;
};

struct PreparedData {
  v1::DataReport train;
  std::optional<v1::DataReport> eval;
  std::vector<std::string> warnings;
  // By id, the text of the tokenizer's added tokens that training rows hold. Empty where no row
  // was text.
  std::map<int32_t, std::string> added_tokens;
};

// Called now and then with bytes done and in all. An error stops the work.
using ProgressFn = std::function<absl::Status(int64_t done, int64_t total)>;

// Turns a job's data files into its token files.
absl::StatusOr<PreparedData> PrepareData(const DataRequest& request, const ModelConfig& model,
                                         const DataOptions& options, const ProgressFn& progress);

}  // namespace traind

#endif  // TRAIND_WORKER_DATA_PREPARE_H_
