#ifndef TRAIND_WORKER_DATA_HOLD_OUT_H_
#define TRAIND_WORKER_DATA_HOLD_OUT_H_

#include <cstdint>
#include <deque>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"

namespace traind {

// Chooses evaluation rows by their fingerprints alone, so equal rows stay together, and neither
// the rows' order nor a seed matters. Gives the chosen fingerprints, sorted: as near to `fraction`
// of the rows as they allow, with at least one row on each side. `things` are what the fingerprints
// are of, for an error.
absl::StatusOr<std::vector<uint64_t>> ChooseHeldOut(std::deque<uint64_t> fingerprints,
                                                    double fraction, std::string_view things);

}  // namespace traind

#endif  // TRAIND_WORKER_DATA_HOLD_OUT_H_
