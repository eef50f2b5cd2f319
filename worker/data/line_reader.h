#ifndef TRAIND_WORKER_DATA_LINE_READER_H_
#define TRAIND_WORKER_DATA_LINE_READER_H_

#include <cstdint>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "common/bytes.h"
#include "common/file.h"

namespace traind {

struct Line {
  // From 1, as an editor counts.
  int64_t number = 0;
  std::string text;
};

// Reads a file's lines in batches of bounded size. A line ends at LF, CRLF or CR.
class LineReader {
 public:
  static constexpr int64_t kMaxLineBytes = 16 * kMiB;

  static absl::StatusOr<LineReader> Open(const Path& path, int64_t batch_bytes = kMiB);

  // The next lines that are not blank; none at the end of the file.
  absl::StatusOr<std::vector<Line>> Next();
  int64_t bytes_read() const { return offset_; }
  int64_t size() const { return size_; }

 private:
  LineReader(File file, int64_t size, int64_t batch_bytes)
      : file_(std::move(file)), size_(size), batch_bytes_(batch_bytes) {}
  absl::Status Split(std::string_view bytes, std::vector<Line>& lines);
  void EndLine(std::vector<Line>& lines);

  File file_;
  int64_t size_;
  int64_t batch_bytes_;
  int64_t offset_ = 0;
  Line open_line_{.number = 1};
  bool after_return_ = false;
};

}  // namespace traind

#endif  // TRAIND_WORKER_DATA_LINE_READER_H_
