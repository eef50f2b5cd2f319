#ifndef TRAIND_WORKER_DATA_COUNT_ROWS_H_
#define TRAIND_WORKER_DATA_COUNT_ROWS_H_

#include <cstdint>

#include "absl/status/statusor.h"
#include "worker/data/prepare.h"

namespace traind {

// The rows that PrepareData would find in the whole file, bad ones included. It may stop once it
// has found `enough`. `spare_path` is a free name for a temporary file.
absl::StatusOr<int64_t> CountRows(const DataFile& file, int64_t enough, const DataOptions& options,
                                  const Path& spare_path, const ProgressFn& progress);

}  // namespace traind

#endif  // TRAIND_WORKER_DATA_COUNT_ROWS_H_
