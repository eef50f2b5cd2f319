#ifndef TRAIND_WORKER_DATA_ROWS_PROMPT_FORMAT_H_
#define TRAIND_WORKER_DATA_ROWS_PROMPT_FORMAT_H_

#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "worker/data/rows/mapped_row.h"

namespace traind {

// data.prompt_format: text with the names of columns in braces, where a doubled brace is a brace.
class PromptFormat {
 public:
  static absl::StatusOr<PromptFormat> Parse(std::string_view format);

  // A blank cell gives no text, and they may not all be blank.
  absl::StatusOr<std::string> Fill(MappedRow& row) const;
  bool HasColumnsIn(const MappedRow& row) const;
  const std::vector<std::string>& columns() const { return columns_; }
  // Though perhaps several times.
  bool has_one_column() const;
  // The same columns, a line each, without the words around them.
  PromptFormat ColumnsAlone() const;
  // A sample prompt stands for the column of a format that has just one, unless it is already in
  // the format.
  std::string FillWith(const std::string& sample) const;

 private:
  // One more text than columns.
  std::vector<std::string> texts_ = {""};
  std::vector<std::string> columns_;
};

}  // namespace traind

#endif  // TRAIND_WORKER_DATA_ROWS_PROMPT_FORMAT_H_
