#include "worker/data/losses.h"

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/strip.h"
#include "common/status_macros.h"

namespace traind {
namespace {

absl::Status Lost(std::string_view what, std::string_view cure) {
  return BadInput("the chat template leaves out ", what, "; ", cure,
                  ", or give a template that prints it as data.template");
}

std::string WithoutSpace(std::string_view text) {
  std::string kept(text);
  std::erase_if(kept, absl::ascii_isspace);
  return kept;
}

// Templates may trim text, and change its line breaks.
bool Holds(std::string_view text, std::string_view part) {
  return absl::StrContains(text, absl::StripAsciiWhitespace(part)) ||
         absl::StrContains(WithoutSpace(text), WithoutSpace(part));
}

absl::Status CheckCallsAreKept(const Json& message, std::string_view text) {
  const Json* calls = FindField(message, "tool_calls");
  if (calls == nullptr) return absl::OkStatus();
  for (const Json& call : *calls) {
    const Json& function = call.at("function");
    const auto name = function.at("name").get<std::string>();
    bool kept = Holds(text, name);
    for (const auto& [key, value] : function.at("arguments").items()) {
      kept = kept && (Holds(text, key) || Holds(text, CompactJson(key)));
    }
    if (!kept) return Lost("the call to " + Quote(name), "remove the call");
  }
  return absl::OkStatus();
}

struct AnswerParts {
  std::string reasoning;
  std::string reply;
};

AnswerParts SplitAnswer(const Json& message) {
  constexpr std::string_view kClose = "</think>";
  JsonFields fields(message);
  const std::string content = fields.Text("content", "");
  const size_t close = content.find(kClose);
  if (close == std::string::npos) return {fields.Text("reasoning_content", ""), content};
  const std::string_view opening = absl::StripAsciiWhitespace({content.data(), close});
  return {std::string(absl::StripPrefix(opening, "<think>")),
          content.substr(close + kClose.size())};
}

}  // namespace

absl::Status CheckToolsAreKept(const Json& tools, std::string_view text) {
  for (const Json& tool : tools) {
    const Json* function = FindField(tool, "function");
    const std::string name = JsonFields(function ? *function : tool).Text("name", "");
    if (!Holds(text, name)) return Lost("the tool " + Quote(name), "remove the row's tools");
  }
  return absl::OkStatus();
}

absl::Status CheckContextIsKept(const ChatTemplate& chat, const Conversation& conversation,
                                size_t index, std::string_view text) {
  const Json& message = conversation.messages[index];
  RETURN_IF_ERROR(CheckCallsAreKept(message, text));
  const auto content = message.at("content").get<std::string>();
  if (Holds(text, content)) return absl::OkStatus();
  // The template may escape or edit the content. Then it still prints an addition to it.
  std::vector<Json> probe = conversation.messages;
  probe[index]["content"] = content + kProbeText;
  ASSIGN_OR_RETURN(const std::string probed,
                   chat.Render(probe, conversation.tools, ChatTemplate::Ending::kAsGiven));
  if (absl::StrContains(probed, kProbeText)) return absl::OkStatus();
  const auto role = message.at("role").get<std::string>();
  return Lost("this " + role + " message", "move its text into a user's message");
}

absl::Status CheckAnswerIsKept(const Json& message, std::string_view printed, bool is_final,
                               Notes& notes) {
  RETURN_IF_ERROR(CheckCallsAreKept(message, printed));
  const AnswerParts parts = SplitAnswer(message);
  const bool has_calls = message.contains("tool_calls");
  if (!Holds(printed, parts.reply)) {
    return has_calls ? Lost("the text beside a tool call", "remove the text")
                     : Lost("part of this answer", "remove the row");
  }
  if (!Holds(printed, parts.reasoning)) {
    if (is_final) return Lost("this answer's reasoning", "remove the reasoning");
    notes.insert(Note::kReasoningDropped);
  }
  if (!has_calls && Holds("", parts.reply)) notes.insert(Note::kEmptyAnswer);
  return absl::OkStatus();
}

}  // namespace traind
