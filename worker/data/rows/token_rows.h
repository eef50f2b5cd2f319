#ifndef TRAIND_WORKER_DATA_ROWS_TOKEN_ROWS_H_
#define TRAIND_WORKER_DATA_ROWS_TOKEN_ROWS_H_

#include <vector>

#include "absl/status/statusor.h"
#include "plan/token_file.h"
#include "worker/data/rows/mapped_row.h"

namespace traind {

// A row of input_ids, with its masks applied and without its padding. A packed row gives each of
// its sequences, so that none attends to another.
absl::StatusOr<std::vector<Example>> ReadTokenRow(MappedRow& row);
// A row of prompt_ids and completion_ids, joined as they stand, with the second trained.
absl::StatusOr<Example> ReadPromptedIds(MappedRow& row);

}  // namespace traind

#endif  // TRAIND_WORKER_DATA_ROWS_TOKEN_ROWS_H_
