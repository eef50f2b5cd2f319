#ifndef TRAIND_WORKER_DATA_PAIRS_H_
#define TRAIND_WORKER_DATA_PAIRS_H_

#include <cstdint>

#include "plan/token_file.h"

namespace traind {

// Joins two encodings of one prompt. A token that spans the prompt's end may differ between them,
// so both answers start where either does, or where the ids first differ, as in TRL.
Example MakePair(Example chosen, Example rejected);

// These take any example, and apply to each side of a pair.

// That of the longer side.
int64_t LengthOf(const Example& example);
// Whether each side has a token to train among its first `length`.
bool TrainsWithin(const Example& example, int64_t length);
// Whether it is a pair whose sides have the same first `length` ids.
bool IsTiedWithin(const Example& example, int64_t length);
// Gives how many tokens were cut off.
int64_t Truncate(int64_t length, Example& example);

}  // namespace traind

#endif  // TRAIND_WORKER_DATA_PAIRS_H_
