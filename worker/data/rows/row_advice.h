#ifndef TRAIND_WORKER_DATA_ROWS_ROW_ADVICE_H_
#define TRAIND_WORKER_DATA_ROWS_ROW_ADVICE_H_

#include <string>
#include <string_view>

#include "absl/status/status.h"
#include "model/json.h"

namespace traind {

// What to say about a row that cannot be trained as it is.

// A column's name as job.yaml takes it.
std::string YamlKey(std::string_view name);
// The likeliest data.fields for the row, such as "{prompt: question, completion: answer}".
std::string GuessFields(const Json& row);

// An error if the row compares a better answer with a worse one.
absl::Status RefusePreferencePair(const Json& row);
// For a row with KTO's `label`, in which no prompt and answer can be told apart.
absl::Status RefuseUnprompted(const Json& row, const Json* label);
// An error if a column brings images, sound or video.
absl::Status RefuseMedia(const Json& row);
// An error if what should be one row holds a whole dataset.
absl::Status RefuseWholeTable(const Json& row, bool has_format);
// Lists the columns, and suggests data.fields for them.
absl::Status RefuseUnknownFormat(const Json& row);

}  // namespace traind

#endif  // TRAIND_WORKER_DATA_ROWS_ROW_ADVICE_H_
