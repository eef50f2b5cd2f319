#ifndef TRAIND_WORKER_DATA_TEMPLATES_LOSSES_H_
#define TRAIND_WORKER_DATA_TEMPLATES_LOSSES_H_

#include <string_view>

#include "absl/status/status.h"
#include "worker/data/notes.h"
#include "worker/data/rows/messages.h"
#include "worker/data/templates/chat_template.h"

namespace traind {

// Stock templates silently leave out what they were not written for. These checks refuse that.

absl::Status CheckToolsAreKept(const Json& tools, std::string_view text);
// For a conversation on which the template raised `refusal`: which part is to blame, and the cure.
absl::Status ExplainRefusal(const ChatTemplate& chat, const Conversation& conversation,
                            const absl::Status& refusal);
// Whether each call, and the text of each message but the answers, is in `text`, the whole
// conversation. Errors name the message.
absl::Status CheckMessagesAreKept(const ChatTemplate& chat, const Conversation& conversation,
                                  std::string_view text);
// `printed` is the answer's own part of the text. Reasoning models never see earlier reasoning, so
// its loss is refused only in the final answer, and noted elsewhere.
absl::Status CheckAnswerIsKept(const Json& message, std::string_view printed, bool is_final,
                               Notes& notes);

}  // namespace traind

#endif  // TRAIND_WORKER_DATA_TEMPLATES_LOSSES_H_
