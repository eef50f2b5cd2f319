#ifndef TRAIND_WORKER_DATA_ROWS_MESSAGES_H_
#define TRAIND_WORKER_DATA_ROWS_MESSAGES_H_

#include <nlohmann/json.hpp>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "model/json.h"

namespace traind {

enum class Turn {
  kContext,
  kAnswer,
  // An answer of weight 0, which is never trained.
  kMuted,
};

// Messages in the one form that stock templates print whole: each has a known role and a string as
// content, none has a null field, reasoning is reasoning_content, and a tool call has its arguments
// as an object.
struct Conversation {
  std::vector<Json> messages;
  // One for each message.
  std::vector<Turn> turns;
  // One for each message: as the row wrote it, for a template that prints that form otherwise. It
  // may have null or parts as its content, arguments in a string, or the role "developer". Null
  // where it is the same, or is in no form that transformers would take.
  std::vector<Json> written;
  // Null where there are none.
  Json tools;
  // The row's own variables for the template, as an object. Null where there are none.
  Json template_args;
  // Once messages have been split, joined or moved, the index that each had in the row.
  std::vector<size_t> origins;

  void Add(std::string_view role, std::string_view content, Turn turn);
  void Prepend(std::string_view role, std::string_view content);
  // Appends a message of `source`, or any `replacement` for it.
  void AddFrom(const Conversation& source, size_t index, const Json& replacement = nullptr);
  bool HasRole(std::string_view role) const;
  // Such as "message 3", as the row counts them.
  std::string NameOf(size_t index) const;
};

Json MakeMessage(std::string_view role, std::string_view content);
// Whether two messages of conversations have the same role and calls, and the same text but for
// white space around it.
bool SayTheSame(const Json& one, const Json& other);

// Whether the value is meant as a message, rather than as an answer with a key such as "from".
bool IsMessage(const Json& value);

// Brings lists of messages, OpenAI's or ShareGPT's, into that form.
class MessageReader {
 public:
  struct Options {
    // The file's own names for these keys, where data.fields gives them.
    std::string role;
    std::string content;
    // Keys that data.fields says not to read.
    std::vector<std::string> ignored;
    // True for `train_on: all`.
    bool trains_context = false;
  };

  explicit MessageReader(Options options) : options_(std::move(options)) {}

  // Appends the list. Its assistant's messages become `answers`.
  absl::Status Add(const Json& list, Turn answers, Conversation& conversation);

  // The keys so far that only a template could read.
  const std::set<std::string>& other_keys() const { return other_keys_; }
  // Those of "role" and "content" that a message had under the file's own name.
  const std::set<std::string>& renamed() const { return renamed_; }

 private:
  Json WithUsualKeys(const Json& given);
  absl::Status AddMessage(const Json& given, Turn answers, Conversation& conversation);

  const Options options_;
  std::set<std::string> other_keys_;
  std::set<std::string> renamed_;
  // The last message was only the reasoning of an answer.
  bool is_in_analysis_ = false;
  bool is_in_preamble_ = false;
};

}  // namespace traind

#endif  // TRAIND_WORKER_DATA_ROWS_MESSAGES_H_
