#ifndef TRAIND_WORKER_DATA_ROWS_LAST_ANSWERS_H_
#define TRAIND_WORKER_DATA_ROWS_LAST_ANSWERS_H_

#include "absl/status/status.h"
#include "worker/data/rows/row.h"

namespace traind {

// Leaves a row of preferences only its last answer to train, and gives a pair's two sides one
// prompt. Sides that do not share theirs are refused. Two plain texts are parted where they differ.
absl::Status ReduceToLastAnswers(Row& row);

}  // namespace traind

#endif  // TRAIND_WORKER_DATA_ROWS_LAST_ANSWERS_H_
