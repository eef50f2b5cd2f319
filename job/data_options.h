#ifndef TRAIND_JOB_DATA_OPTIONS_H_
#define TRAIND_JOB_DATA_OPTIONS_H_

#include <algorithm>
#include <cstdint>
#include <map>
#include <optional>
#include <stop_token>
#include <string>

#include "common/file.h"
#include "plan/objective.h"

namespace traind {

enum class Overlong { kDrop, kTruncate, kFail };
enum class TrainOn { kAnswers, kLastAnswer, kEverything };
// What one row of a plain-text file is.
enum class TextRows { kLines, kParagraphs, kFile };

struct DataOptions {
  // Holds the tokenizer and its template, where the rows need them.
  Path model_folder;
  // That of the adapter which the job starts from, if any. Its tokenizer and templates win.
  Path adapter_folder;
  // Our name for a field, such as "prompt", to the file's own.
  std::map<std::string, std::string> fields;
  // As the job's keys of the same names.
  std::optional<std::string> system;
  std::optional<std::string> prompt_format;
  // False for `template: none`.
  bool use_template = true;
  // The templates that replace the model's, by name, if there are any.
  std::map<std::string, std::string> custom_templates;
  // The time that templates see, in Unix seconds.
  int64_t now = 0;
  int64_t max_length = 2048;
  // True where data.max_length is unset, so that max_length is the model's context.
  bool max_length_is_context = false;
  Overlong overlong = Overlong::kFail;
  // False for `eval_overlap: keep`.
  bool drop_eval_overlap = true;
  RowKind row_kind = RowKind::kAnswer;
  TrainOn train_on = TrainOn::kAnswers;
  TextRows text_rows = TextRows::kLines;
  // True for `on_error: skip`.
  bool skip_bad_rows = false;
  // Ends a template that is running. A slow one can take an hour between two reports of progress.
  std::stop_token stop;

  // Where plain text is cut. Pieces as long as a whole context would only cost memory.
  int64_t TextLength() const {
    return max_length_is_context ? std::min<int64_t>(max_length, 2048) : max_length;
  }
};

}  // namespace traind

#endif  // TRAIND_JOB_DATA_OPTIONS_H_
