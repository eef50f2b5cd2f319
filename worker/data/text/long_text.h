#ifndef TRAIND_WORKER_DATA_TEXT_LONG_TEXT_H_
#define TRAIND_WORKER_DATA_TEXT_LONG_TEXT_H_

#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "worker/data/text/text_model.h"

namespace traind {

// The ids of a text, after any that the tokenizer opens it with. Tokenising takes a hundred times a
// text's size in memory, so a long one goes through in overlapping windows.
absl::StatusOr<std::vector<int32_t>> EncodeInWindows(const TextModel& model, std::string_view text);

// Cuts `ids` into pieces of at most `max_length`. Where the tokenizer opens every text with BOS,
// each piece has it, since such models do badly without.
absl::StatusOr<std::vector<std::vector<int32_t>>> SplitIntoPieces(const TextModel& model,
                                                                  std::span<const int32_t> ids,
                                                                  int64_t max_length);

}  // namespace traind

#endif  // TRAIND_WORKER_DATA_TEXT_LONG_TEXT_H_
