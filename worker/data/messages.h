#ifndef TRAIND_WORKER_DATA_MESSAGES_H_
#define TRAIND_WORKER_DATA_MESSAGES_H_

#include <nlohmann/json.hpp>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "worker/model/json.h"

namespace traind {

// Messages in the one form that stock templates print whole: each has a known role and a string as
// content, none has a null field, and a tool call has its arguments as an object.
struct Conversation {
  std::vector<Json> messages;
  // For each message, whether it is an answer to train on.
  std::vector<bool> trained;
  // Null where there are none.
  Json tools;
};

Json MakeMessage(std::string_view role, std::string_view content);

enum class Answers { kContext, kTrained };

// Brings a row's list of messages into that form, and appends them.
absl::Status AddMessages(const Json& list, Answers answers, Conversation& conversation);
// `tools` is a list, or a string that holds one.
absl::Status SetTools(const Json& tools, Conversation& conversation);

}  // namespace traind

#endif  // TRAIND_WORKER_DATA_MESSAGES_H_
