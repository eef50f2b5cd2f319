#ifndef TRAIND_WORKER_DATA_ROW_FILE_H_
#define TRAIND_WORKER_DATA_ROW_FILE_H_

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "common/bytes.h"
#include "common/file.h"
#include "job/data_options.h"
#include "worker/data/text_ffi.h"

namespace traind {

struct RawRow {
  // Its first line, as an editor counts, or its place in a file that has no lines. From 1.
  int64_t number = 0;
  // Not yet parsed. An error is this row's alone.
  absl::StatusOr<std::string> json;
  // Whether a call's arguments or an answer lost a null, which Parquet cannot tell from no key.
  bool lost_nulls = false;
};

// Reads any kind of data file as JSON rows, in batches of bounded size.
class RowFile {
 public:
  struct Options {
    // The user's name for the file, whose extension tells CSV and plain text from JSON.
    std::string name;
    // A free name, where a compressed Parquet file is unpacked.
    Path spare_path;
    TextRows text_rows = TextRows::kLines;
    // Tells a table's header from a title above it.
    std::function<bool(const std::vector<std::string>& columns)> recognizes;
  };

  static absl::StatusOr<RowFile> Open(const Path& path, const Options& options);

  // From now on it gives only these rows, counted from 0, and ends after them.
  void KeepTo(int64_t first_row, int64_t end_row) { kept_ = {first_row, end_row}; }

  // May be empty before the end. An error comes after all the rows that precede its cause.
  absl::StatusOr<std::vector<RawRow>> Next(int64_t batch_bytes = kMiB);
  bool ended() const { return state_.ended || rows_read_ >= kept_.second; }
  // Of the file as it is stored.
  int64_t bytes_read() const { return state_.bytes_read; }
  // Such as "CSV, gzip".
  const std::string& format() const { return format_; }
  bool has_lines() const { return !format_.starts_with("Parquet"); }

 private:
  RowFile(ffi::Rows* handle, std::string format)
      : handle_(handle, ffi::traind_rows_free), format_(std::move(format)) {}

  std::unique_ptr<ffi::Rows, void (*)(ffi::Rows*)> handle_;
  std::string format_;
  ffi::RowsState state_;
  std::pair<int64_t, int64_t> kept_ = {0, INT64_MAX};
  int64_t rows_read_ = 0;
};

}  // namespace traind

#endif  // TRAIND_WORKER_DATA_ROW_FILE_H_
