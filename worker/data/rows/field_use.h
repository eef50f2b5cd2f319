#ifndef TRAIND_WORKER_DATA_ROWS_FIELD_USE_H_
#define TRAIND_WORKER_DATA_ROWS_FIELD_USE_H_

#include <string>
#include <utility>
#include <vector>

namespace traind {

// The value in data.fields for a column that is not to be read.
inline constexpr char kIgnoredColumn[] = "none";
// Stands for that key among the keys of data.fields.
inline constexpr char kSystemSetting[] = "data.system";

// What reading made of a row's columns, and of the settings that name them.
struct FieldUse {
  // Filled columns that changed nothing.
  std::vector<std::string> unread;
  // Keys of messages that only a template could read, such as "messages[].id".
  std::vector<std::string> left_to_template;
  // The row's variables for the template, such as "chat_template_kwargs.documents", each with
  // whether it holds something for the model to read.
  std::vector<std::pair<std::string, bool>> template_args;
  // The keys of data.fields that found their column.
  std::vector<std::string> applied;
  // True for a plain text that is only white space.
  bool has_blank_text = false;
  // Of a supervised row: whether it also has a pair of answers, and what KTO would make of its
  // label.
  bool has_pair = false;
  enum class Label { kNone, kGood, kBad, kOther } label = Label::kNone;
};

}  // namespace traind

#endif  // TRAIND_WORKER_DATA_ROWS_FIELD_USE_H_
