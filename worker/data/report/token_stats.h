#ifndef TRAIND_WORKER_DATA_REPORT_TOKEN_STATS_H_
#define TRAIND_WORKER_DATA_REPORT_TOKEN_STATS_H_

#include <cstdint>
#include <deque>
#include <map>
#include <vector>

#include "plan/objective.h"
#include "plan/token_file.h"
#include "traind/v1/reports.pb.h"

namespace traind {

// Counts what goes into one token file, in 8 bytes a row. A pair has the tokens of both its sides,
// and the length of the longer.
class TokenStats {
 public:
  TokenStats(int64_t vocabulary, RowKind kind);

  void Add(const Example& example, int64_t truncated_tokens);
  // Call it once, after the last row.
  v1::DataReport Finish();
  // Whether a row has the same ids, on both sides, and the same label. Only after Finish.
  bool Has(const Example& example) const;
  // For each id, whether a row has it.
  const std::vector<bool>& seen_ids() const { return seen_ids_; }

 private:
  void AddSide(const Example& side);
  void AddHistogram();

  v1::DataReport report_;
  std::map<int64_t, int64_t> rows_by_length_;
  // Of each row's ids. A deque grows without a second copy of itself.
  std::deque<uint64_t> hashes_;
  std::vector<bool> seen_ids_;
};

}  // namespace traind

#endif  // TRAIND_WORKER_DATA_REPORT_TOKEN_STATS_H_
