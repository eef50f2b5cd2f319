#ifndef TRAIND_PLAN_MISMATCHED_ROWS_H_
#define TRAIND_PLAN_MISMATCHED_ROWS_H_

#include <cstdint>
#include <span>
#include <vector>

#include "plan/batch_order.h"
#include "plan/token_file.h"

// KTO estimates how far a model has moved from its reference on prompts that are followed by
// another row's answer.
namespace traind {

// For each row, the one before it in its step of the first epoch, where the first has the last.
// Later epochs keep these, so that the reference scores each mismatched row only once.
std::vector<int64_t> PartnersOf(int64_t rows, const BatchOptions& batches);

// The prompt of `row` with its partner's answer, cut to `max_length`. A partner with the same
// prompt, such as a pair's other half, gives way to its own partner.
absl::StatusOr<Example> Mismatch(const TokenFile& file, std::span<const int64_t> partners,
                                 int64_t row, int64_t max_length);

}  // namespace traind

#endif  // TRAIND_PLAN_MISMATCHED_ROWS_H_
