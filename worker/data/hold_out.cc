#include "worker/data/hold_out.h"

#include <algorithm>
#include <cmath>

#include "common/status_macros.h"

namespace traind {

absl::StatusOr<std::vector<uint64_t>> ChooseHeldOut(std::deque<uint64_t> fingerprints,
                                                    double fraction, std::string_view things) {
  std::ranges::sort(fingerprints);
  if (fingerprints.empty() || fingerprints.front() == fingerprints.back()) {
    return BadInput("data.eval_fraction needs at least two different ", things,
                    ", and data.train has ", "only one; add rows, or remove the key");
  }
  const int64_t rows = std::ssize(fingerprints);
  const int64_t wanted = std::llround(fraction * static_cast<double>(rows));
  int64_t room = std::clamp<int64_t>(wanted, 1, rows - 1);
  std::vector<uint64_t> chosen;
  std::pair<int64_t, uint64_t> smallest(rows, 0);
  for (auto group = fingerprints.begin(); group != fingerprints.end() && room > 0;) {
    const uint64_t fingerprint = *group;
    int64_t size = 0;
    for (; group != fingerprints.end() && *group == fingerprint; ++group) ++size;
    smallest = std::min(smallest, {size, fingerprint});
    if (size > room) continue;
    chosen.push_back(fingerprint);
    room -= size;
  }
  if (chosen.empty()) chosen.push_back(smallest.second);
  return chosen;
}

}  // namespace traind
