#ifndef TRAIND_WORKER_DATA_ROWS_MAPPED_ROW_H_
#define TRAIND_WORKER_DATA_ROWS_MAPPED_ROW_H_

#include <map>
#include <set>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "model/json.h"

namespace traind {

// A row's columns under our names for them. It remembers which were read.
class MappedRow {
 public:
  // Our name for a column, to the file's own.
  using Fields = std::map<std::string, std::string>;

  struct Column {
    // With its path, where it lies within another column.
    std::string name;
    const Json* value = nullptr;
  };

  MappedRow(const Json& row, const Fields& fields);

  const Json& json() const { return row_; }
  const Fields& fields() const { return fields_; }
  bool IsMapped(const std::string& field) const { return fields_.contains(field); }
  // The file's name for the field.
  std::string NameOf(const std::string& field) const;
  // Null where the column is absent, or is mapped to another field. It may be JSON's null.
  const Json* Locate(const std::string& field) const;
  // The same, but null for JSON's null too.
  const Json* Find(const std::string& field) const;
  // Whether it is there, and not an empty cell.
  bool Has(const std::string& field) const;
  absl::Status Lacks(const std::string& field) const;

  // Reads a column that the row must have.
  absl::StatusOr<const Json*> Read(const std::string& field);
  // Reads those that are not blank of the field's column and, unless it is mapped, its `aliases`.
  // One that data.fields renames must exist, or a typo would hide it.
  absl::StatusOr<std::vector<Column>> ReadOptional(const std::string& field,
                                                   std::span<const char* const> aliases = {});
  void MarkRead(const Json* value) { read_.insert(value); }
  bool WasRead(const Json* value) const { return read_.contains(value); }
  // The filled columns that were not read. Of a column that was read in part, its other keys.
  std::vector<Column> Unread() const;

 private:
  void ListUnread(const Json& value, const std::string& path, std::vector<Column>& unread) const;
  bool WasReadWithin(const Json& value) const;

  const Json& row_;
  const Fields& fields_;
  std::set<const Json*> mapped_;
  std::set<const Json*> read_;
};

}  // namespace traind

#endif  // TRAIND_WORKER_DATA_ROWS_MAPPED_ROW_H_
