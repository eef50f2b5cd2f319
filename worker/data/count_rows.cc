#include "worker/data/count_rows.h"

#include "common/status_macros.h"
#include "worker/data/row_file.h"
#include "worker/data/rows/row.h"

namespace traind {

absl::StatusOr<int64_t> CountRows(const DataFile& file, int64_t enough, const DataOptions& options,
                                  const Path& spare_path, const ProgressFn& progress) {
  ASSIGN_OR_RETURN(const RowParser parser, RowParser::Create(options.fields, options));
  const auto recognizes = [&](const auto& columns) { return parser.Recognizes(columns); };
  absl::StatusOr<RowFile> opened =
      RowFile::Open(file.path, {file.name, spare_path, options.text_rows, recognizes});
  RETURN_IF_ERROR(At(file.name, opened.status()));
  int64_t rows = 0;
  while (rows < enough && !opened->ended()) {
    const absl::StatusOr<std::vector<RawRow>> batch = opened->Next();
    RETURN_IF_ERROR(At(file.name, batch.status()));
    rows += std::ssize(*batch);
    RETURN_IF_ERROR(progress(opened->bytes_read(), file.size));
  }
  return rows;
}

}  // namespace traind
