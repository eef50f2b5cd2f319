#include "worker/data/row_file.h"

#include <cstring>
#include <nlohmann/json.hpp>

#include "common/status_macros.h"

namespace traind {
namespace {

// What comes before each text in the library's answer.
struct RowHead {
  int64_t number;
  enum : int64_t { kJson, kError, kJsonLessNulls } kind;
  size_t size;
};

bool Recognizes(const void* options, ffi::Text columns) {
  const auto names = nlohmann::json::parse(std::string_view(columns.data, columns.size));
  return static_cast<const RowFile::Options*>(options)->recognizes(
      names.get<std::vector<std::string>>());
}

}  // namespace

absl::StatusOr<RowFile> RowFile::Open(const Path& path, const Options& options) {
  const ffi::RowsOptions lent{.path = ffi::Lend(path.native()),
                              .name = ffi::Lend(options.name),
                              .spare_path = ffi::Lend(options.spare_path.native()),
                              .text_rows = static_cast<int32_t>(options.text_rows),
                              .recognizes = Recognizes,
                              .context = &options};
  ffi::Rows* handle = nullptr;
  ASSIGN_OR_RETURN(std::string format, ffi::Take(ffi::traind_rows_new(&lent, &handle)));
  return RowFile(handle, std::move(format));
}

absl::StatusOr<std::vector<RawRow>> RowFile::Next(int64_t batch_bytes) {
  ASSIGN_OR_RETURN(const std::string bytes,
                   ffi::Take(ffi::traind_rows_next(handle_.get(), batch_bytes, &state_)));
  std::vector<RawRow> rows;
  for (size_t at = 0; at < bytes.size() && rows_read_ < kept_.second;) {
    RowHead head{};
    std::memcpy(&head, &bytes[at], sizeof(head));
    const size_t text = at + sizeof(head);
    at = text + head.size;
    if (rows_read_++ < kept_.first) continue;
    RawRow& row = rows.emplace_back(head.number, bytes.substr(text, head.size));
    if (head.kind == RowHead::kError) row.json = BadInput(*row.json);
    row.lost_nulls = head.kind == RowHead::kJsonLessNulls;
  }
  return rows;
}

}  // namespace traind
