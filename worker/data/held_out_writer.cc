#include "worker/data/held_out_writer.h"

#include <nlohmann/json.hpp>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "common/bytes.h"
#include "common/status_macros.h"
#include "model/json.h"

namespace traind {
namespace {

constexpr int kHeldOutVersion = 1;

// No JSON string spans lines. Parsing the row and printing it could change its numbers.
void AppendAsOneLine(std::string_view json, std::string& text) {
  for (const std::string_view line : absl::StrSplit(json, absl::ByAnyChar("\r\n"))) {
    text += absl::StripAsciiWhitespace(line);
  }
  text += '\n';
}

}  // namespace

absl::StatusOr<HeldOutWriter> HeldOutWriter::Create(const Path& folder,
                                                    std::span<const DataFile> files,
                                                    bool with_rows) {
  ASSIGN_OR_RETURN(File index, File::Create(folder / kHeldOutIndex));
  HeldOutWriter writer(std::move(index));
  if (with_rows) {
    ASSIGN_OR_RETURN(writer.rows_, File::Create(folder / kHeldOutRows));
  }
  Json listed = Json::array();
  for (const DataFile& file : files) {
    listed.push_back({{"name", file.name}, {"sha256", file.sha256}});
  }
  writer.index_text_ = absl::StrCat("{\"format_version\":", kHeldOutVersion,
                                    ",\n\"files\":", CompactJson(listed), ",\n\"rows\":[");
  return writer;
}

absl::Status HeldOutWriter::Add(const SourceRow& row) {
  const Json place = {
      {"file", row.file}, {"line", row.line > 0 ? Json(row.line) : Json()}, {"row", row.row}};
  absl::StrAppend(&index_text_, std::exchange(has_rows_, true) ? ",\n" : "\n", CompactJson(place));
  if (rows_) AppendAsOneLine(row.json, rows_text_);
  return std::ssize(index_text_) + std::ssize(rows_text_) < kMiB ? absl::OkStatus() : Flush();
}

absl::Status HeldOutWriter::Finish() {
  index_text_ += "\n]}\n";
  return Flush();
}

absl::Status HeldOutWriter::Flush() {
  RETURN_IF_ERROR(index_.Append(std::exchange(index_text_, "")));
  return rows_ ? rows_->Append(std::exchange(rows_text_, "")) : absl::OkStatus();
}

}  // namespace traind
