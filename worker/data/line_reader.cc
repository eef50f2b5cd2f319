#include "worker/data/line_reader.h"

#include <algorithm>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/strip.h"
#include "common/status_macros.h"

namespace traind {

absl::StatusOr<LineReader> LineReader::Open(const Path& path, int64_t batch_bytes) {
  ASSIGN_OR_RETURN(File file, File::OpenToRead(path));
  ASSIGN_OR_RETURN(const int64_t size, file.Size());
  return LineReader(std::move(file), size, batch_bytes);
}

absl::StatusOr<std::vector<Line>> LineReader::Next() {
  std::vector<Line> lines;
  while (lines.empty() && offset_ < size_) {
    std::string bytes(std::min(batch_bytes_, size_ - offset_), '\0');
    RETURN_IF_ERROR(file_.ReadAt(offset_, bytes.data(), std::ssize(bytes)));
    offset_ += std::ssize(bytes);
    RETURN_IF_ERROR(Split(bytes, lines));
    if (offset_ == size_) EndLine(lines);
  }
  return lines;
}

absl::Status LineReader::Split(std::string_view bytes, std::vector<Line>& lines) {
  while (!bytes.empty()) {
    if (std::exchange(after_return_, false) && absl::ConsumePrefix(&bytes, "\n")) continue;
    const auto end = std::ranges::find_if(bytes, [](char c) { return c == '\n' || c == '\r'; });
    open_line_.text.append(bytes.begin(), end);
    if (std::ssize(open_line_.text) > kMaxLineBytes) {
      return BadInput("line ", open_line_.number, ": longer than the limit of ",
                      FormatBytes(kMaxLineBytes), "; write one JSON object on each line");
    }
    if (end == bytes.end()) break;
    after_return_ = *end == '\r';
    EndLine(lines);
    bytes = {end + 1, bytes.end()};
  }
  return absl::OkStatus();
}

void LineReader::EndLine(std::vector<Line>& lines) {
  Line line = std::exchange(open_line_, {.number = open_line_.number + 1});
  // Files that were joined have a byte order mark on any line.
  if (line.text.starts_with("\xef\xbb\xbf")) line.text.erase(0, 3);
  if (!absl::StripAsciiWhitespace(line.text).empty()) lines.push_back(std::move(line));
}

}  // namespace traind
