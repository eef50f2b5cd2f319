#ifndef TRAIND_WORKER_DATA_ROWS_ROW_FORMATS_H_
#define TRAIND_WORKER_DATA_ROWS_ROW_FORMATS_H_

#include "absl/status/statusor.h"
#include "worker/data/rows/mapped_row.h"
#include "worker/data/rows/prompt_format.h"
#include "worker/data/rows/row.h"

namespace traind {

// `prompt_format` may be null. A text that turns out to be a chat changes `format`.
absl::StatusOr<Row::Content> ReadAs(RowFormat& format, MappedRow& row, MessageReader& messages,
                                    const PromptFormat* prompt_format, ReadFor purpose);

}  // namespace traind

#endif  // TRAIND_WORKER_DATA_ROWS_ROW_FORMATS_H_
