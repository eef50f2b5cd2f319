#ifndef TRAIND_WORKER_DATA_ROWS_ROW_FORMATS_H_
#define TRAIND_WORKER_DATA_ROWS_ROW_FORMATS_H_

#include <string>

#include "absl/status/statusor.h"
#include "worker/data/rows/row.h"

namespace traind {

// A row's columns under our names for them.
class MappedRow {
 public:
  MappedRow(const Json& row, const RowParser::Fields& fields) : row_(row), fields_(fields) {}

  const Json& json() const { return row_; }
  bool IsMapped(const std::string& field) const { return fields_.contains(field); }
  // The file's name for the field.
  std::string NameOf(const std::string& field) const;
  // Null where the column is absent or null.
  const Json* Find(const std::string& field) const;
  // Whether it is there, and not an empty cell.
  bool Has(const std::string& field) const;
  absl::Status Lacks(const std::string& field) const;

 private:
  const Json& row_;
  const RowParser::Fields& fields_;
};

absl::StatusOr<Row::Content> ReadAs(RowFormat format, const MappedRow& row);

}  // namespace traind

#endif  // TRAIND_WORKER_DATA_ROWS_ROW_FORMATS_H_
