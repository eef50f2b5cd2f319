#ifndef TRAIND_WORKER_DATA_PROMPTS_PROMPT_ROWS_H_
#define TRAIND_WORKER_DATA_PROMPTS_PROMPT_ROWS_H_

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "worker/data/prompts/prompt_encoder.h"
#include "worker/data/rows/row.h"

namespace traind {

// Where rows have their prompts. These are a job's keys of the same names.
struct PromptColumns {
  RowParser::Fields fields;
  std::optional<std::string> prompt_format;
  // The fields describe the training file, and this file may have the usual names instead.
  bool fields_are_the_jobs = false;
};

// Finds a row's prompt. Thread-safe.
class PromptRows {
 public:
  struct Prompt {
    std::vector<int32_t> ids;
    FieldUse use;
  };

  static absl::StatusOr<PromptRows> Create(const PromptColumns& columns);

  absl::StatusOr<Prompt> Encode(const Json& row, const PromptEncoder& encoder) const;
  // Whether a table with this header has prompts.
  bool Recognizes(const std::vector<std::string>& columns) const {
    return named_.Recognizes(columns) || usual_.Recognizes(columns);
  }
  // A bare prompt stands for the column of a format that has just one, as a job's samples do.
  std::string InFormat(const std::string& prompt) const {
    return format_ ? format_->FillWith(prompt) : prompt;
  }
  // Whether there is a format, and no bare prompt can fill it.
  bool NeedsColumns() const { return format_ && !format_->has_one_column(); }

 private:
  PromptRows(RowParser named, RowParser usual)
      : named_(std::move(named)), usual_(std::move(usual)) {}

  absl::StatusOr<Row> Parse(const Json& row) const;

  RowParser named_;
  // For rows that have none of `names_`.
  RowParser usual_;
  std::vector<std::string> names_;
  std::optional<PromptFormat> format_;
  // The caller has named the prompt's column, which then stands for the format's.
  bool names_prompt_ = false;
};

}  // namespace traind

#endif  // TRAIND_WORKER_DATA_PROMPTS_PROMPT_ROWS_H_
