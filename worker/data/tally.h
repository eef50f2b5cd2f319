#ifndef TRAIND_WORKER_DATA_TALLY_H_
#define TRAIND_WORKER_DATA_TALLY_H_

#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "worker/data/notes.h"
#include "worker/data/prepare.h"
#include "worker/data/row_encoder.h"

namespace traind {

// Decides which rows are kept, and accounts for all of them.
class Tally {
 public:
  Tally(const ModelConfig& model, const DataOptions& options) : model_(model), options_(options) {}

  // Whether to keep the row, which it may shorten.
  absl::StatusOr<bool> Admit(int64_t line, EncodedRow& row);
  // Refuses a file that lost too many of its rows.
  absl::StatusOr<DataReport> Finish(const std::string& shown_name) const;

 private:
  struct Sightings {
    int64_t count = 0;
    std::vector<int64_t> first_lines;
  };

  void Record(Note note, int64_t line);
  bool Drop(Note why, int64_t line);
  std::string LengthText(int64_t length) const;
  std::string Explain(Note note) const;
  std::string Summarize(Note note) const;

  const ModelConfig& model_;
  const DataOptions& options_;
  DataReport report_;
  int64_t longest_seen_ = 0;
  std::vector<std::string_view> readings_;
  std::map<Note, Sightings> sightings_;
};

}  // namespace traind

#endif  // TRAIND_WORKER_DATA_TALLY_H_
