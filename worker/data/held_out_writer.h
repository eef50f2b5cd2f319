#ifndef TRAIND_WORKER_DATA_HELD_OUT_WRITER_H_
#define TRAIND_WORKER_DATA_HELD_OUT_WRITER_H_

#include <optional>
#include <span>
#include <string>

#include "absl/status/statusor.h"
#include "common/file.h"
#include "worker/data/prepare.h"
#include "worker/data/source_row.h"

namespace traind {

// Their names among a job's results.
inline constexpr char kHeldOutIndex[] = "held_out_index.json";
inline constexpr char kHeldOutRows[] = "held_out.jsonl";

// Writes the index, which says where the held-out rows lie and quotes none, and a data file that
// has those rows in the same order.
class HeldOutWriter {
 public:
  // `files` are those that the rows come from. Without `with_rows` it writes the index alone.
  static absl::StatusOr<HeldOutWriter> Create(const Path& folder, std::span<const DataFile> files,
                                              bool with_rows);

  absl::Status Add(const SourceRow& row);
  absl::Status Finish();

 private:
  explicit HeldOutWriter(File index) : index_(std::move(index)) {}

  absl::Status Flush();

  File index_;
  std::optional<File> rows_;
  // What each has yet to be given.
  std::string index_text_, rows_text_;
  bool has_rows_ = false;
};

}  // namespace traind

#endif  // TRAIND_WORKER_DATA_HELD_OUT_WRITER_H_
