#ifndef TRAIND_WORKER_DATA_REPORT_TALLY_H_
#define TRAIND_WORKER_DATA_REPORT_TALLY_H_

#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "job/data_options.h"
#include "traind/v1/reports.pb.h"
#include "worker/data/notes.h"
#include "worker/data/report/bad_rows.h"
#include "worker/data/report/field_tally.h"
#include "worker/data/row_encoder.h"

namespace traind {

// Decides which rows of a set of files are kept, and accounts for all of them.
class Tally {
 public:
  // `name` is what messages call the set: its file, if it has only one.
  Tally(std::string name, const ModelConfig& model, const DataOptions& options)
      : name_(std::move(name)), model_(model), options_(options) {}

  // Leaves in `row` the pieces to keep, which are none for a bad one. They may be longer than
  // max_length, and are then to be truncated. Under KTO a pair becomes two. An error ends the
  // reading.
  absl::Status Admit(const Place& place, absl::StatusOr<std::vector<EncodedRow>>& row);
  // The error for a file that cannot be read any further, after the bad rows before it.
  absl::Status GiveUp(const absl::Status& cause) const;
  // Refuses a set that has bad rows, or lost too many. The report lacks its files, and what
  // fields() gives.
  absl::StatusOr<v1::DataReport> Finish(std::vector<std::string>& warnings) const;
  const FieldTally& fields() const { return fields_; }

 private:
  struct Occurrences {
    int64_t count = 0;
    std::vector<Place> first_places;
  };

  absl::Status AddBadRow(const Place& place, std::string_view problem);
  absl::Status RefuseBadRows(std::string_view count) const;
  absl::Status SetAsideOverlong(const Place& place, int64_t length);
  std::string_view WhyNothingIsTrained(const std::vector<EncodedRow>& pieces) const;
  bool Keeps(const Place& place, EncodedRow& row);
  void NoteUnreadPreferences(const Place& place, const FieldUse& use);
  void Record(Note note, const Place& place);
  int64_t CountOf(Note note) const;
  int64_t CountTies() const { return CountOf(Note::kTied) + CountOf(Note::kTiedByTruncation); }
  absl::Status CheckLosses() const;
  std::string LengthText(int64_t length) const;
  std::string LimitText() const;
  std::string Explain(Note note) const;
  std::string Summarize(Note note) const;

  const std::string name_;
  const ModelConfig& model_;
  const DataOptions& options_;
  v1::DataReport report_;
  BadRows bad_rows_;
  FieldTally fields_;
  // The first row that `overlong: fail` refuses.
  BadRows first_overlong_;
  int64_t given_rows_ = 0;
  int64_t blank_rows_ = 0;
  int64_t kept_rows_ = 0;
  int64_t longest_seen_ = 0;
  // An unread label has been neither good nor bad.
  bool labels_are_classes_ = false;
  std::vector<std::string_view> readings_;
  std::map<Note, Occurrences> occurrences_;
};

}  // namespace traind

#endif  // TRAIND_WORKER_DATA_REPORT_TALLY_H_
