#include "worker/data/rows/messages.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "common/status_macros.h"
#include "worker/data/rows/columns.h"
#include "worker/data/rows/tool_calls.h"

namespace traind {
namespace {

// Each answer is located by rendering the messages before it, which takes quadratic time.
constexpr size_t kMaxMessages = 1000;

constexpr std::string_view kKeys[] = {
    "role",         "content", "from",   "value",   "tool_calls",        "function_call",
    "tool_call_id", "name",    "weight", "refusal", "reasoning_content", "reasoning",
    "thinking"};

// Stands for a role until the calls are out of the content.
constexpr std::string_view kCaller = "function_call";
constexpr std::pair<std::string_view, std::string_view> kRoles[] = {
    {"user", "user"},           {"assistant", "assistant"}, {"system", "system"},
    {"tool", "tool"},           {"developer", "system"},    {"human", "user"},
    {"gpt", "assistant"},       {"chatgpt", "assistant"},   {"model", "assistant"},
    {"bot", "assistant"},       {"function", "tool"},       {"observation", "tool"},
    {"ipython", "tool"},        {"tool_response", "tool"},  {"function_response", "tool"},
    {"function_call", kCaller}, {"tool_call", kCaller}};

std::string Folded(std::string_view text) {
  return absl::AsciiStrToLower(absl::StripAsciiWhitespace(text));
}

void Rename(Json& message, const std::string& from, const std::string& to) {
  const Json* found = FindField(message, from);
  if (found == nullptr || from == to) return;
  Json value = *found;
  message.erase(from);
  message[to] = std::move(value);
}

// Keys that we do not know stay as they are, since a template may print them.
Json WithUsualKeys(const Json& given, const MessageKeys& keys) {
  Json message = WithoutNullFields(given);
  for (const auto& [key, value] : given.get_ref<const Json::object_t&>()) {
    const std::string folded = Folded(key);
    if (!keys.role.empty() && folded == Folded(keys.role)) {
      Rename(message, key, "role");
    } else if (!keys.content.empty() && folded == Folded(keys.content)) {
      Rename(message, key, "content");
    } else if (std::ranges::count(kKeys, folded) > 0 && !message.contains(folded)) {
      Rename(message, key, folded);
    }
  }
  if (!message.contains("role")) Rename(message, "from", "role");
  if (!message.contains("content")) Rename(message, "value", "content");
  return message;
}

absl::StatusOr<std::string_view> ReadRole(const Json& message) {
  JsonFields fields(message);
  const std::string given = Folded(fields.Text("role", ""));
  for (const auto& [name, role] : kRoles) {
    if (given == name) return role;
  }
  if (!fields.Find("role")) {
    return BadInput("it has no role; name its keys in data.fields, as in {role: speaker, content: ",
                    "text}");
  }
  fields.Refuse("role", "but must be system, user (or human), assistant (or gpt) or tool");
  return fields.status();
}

struct Content {
  std::string text;
  std::string reasoning;
};

const std::string* FindText(const Json& object, std::string_view key) {
  const Json* value = FindColumn(object, key);
  return value ? value->get_ptr<const std::string*>() : nullptr;
}

absl::Status AddPart(const Json& part, Content& content) {
  const std::string* given_type = FindText(part, "type");
  const std::string type = given_type ? Folded(*given_type) : "text";
  for (const char* medium : {"image", "audio", "video", "file"}) {
    if (!absl::StrContains(type, medium)) continue;
    return BadInput("content has a part of the type ", Quote(type), ", but only text can be ",
                    "trained, not images, audio, video or files; remove the row or the part");
  }
  const std::string* piece =
      part.is_string() ? part.get_ptr<const std::string*>() : FindText(part, "text");
  // A refusal or a thought has its text under its type's name.
  if (piece == nullptr) piece = FindText(part, type);
  if (piece == nullptr) {
    return BadInput("content has the part ", Describe(part), ", but only text can be trained");
  }
  (type == "thinking" || type == "reasoning" ? content.reasoning : content.text) += *piece;
  return absl::OkStatus();
}

absl::StatusOr<Content> ReadContent(const Json& message) {
  Content content;
  for (const char* key : {"reasoning_content", "reasoning", "thinking"}) {
    const std::string* reasoning = FindText(message, key);
    if (reasoning && content.reasoning.empty()) content.reasoning = *reasoning;
  }
  const Json* given = FindField(message, "content");
  if (IsBlank(given) && FindText(message, "refusal")) given = FindField(message, "refusal");
  if (given == nullptr) {
    if (message.contains("tool_calls") || !content.reasoning.empty()) return content;
    return BadInput("it has no content");
  }
  if (!given->is_string() && !given->is_array()) {
    return BadInput("content is ", Describe(*given), ", but must be a string or a list of texts");
  }
  // Iterating over a lone string visits that string.
  for (const Json& part : *given) RETURN_IF_ERROR(AddPart(part, content));
  return content;
}

// Tables store a column of 0 and 1 with gaps as floating point.
absl::StatusOr<bool> IsMuted(const Json& message) {
  const Json* weight = FindField(message, "weight");
  if (weight == nullptr) return false;
  if (*weight == 0 || *weight == 1) return *weight == 0;
  return BadInput("weight is ", Describe(*weight), ", but must be 0 or 1");
}

absl::Status AddMessage(const Json& given, const MessageKeys& keys, Turn answers,
                        Conversation& conversation) {
  if (!given.is_object()) return BadInput(Describe(given), " is no object with role and content");
  Json message = WithUsualKeys(given, keys);
  ASSIGN_OR_RETURN(std::string_view role, ReadRole(message));
  if (role == kCaller) {
    RETURN_IF_ERROR(MoveCallsOutOfContent(message));
    role = "assistant";
  }
  RETURN_IF_ERROR(NormalizeCalls(message));
  ASSIGN_OR_RETURN(Content content, ReadContent(message));
  ASSIGN_OR_RETURN(const bool muted, IsMuted(message));
  message["role"] = role;
  message["content"] = std::move(content.text);
  if (!content.reasoning.empty()) message["reasoning_content"] = std::move(content.reasoning);
  conversation.turns.push_back(role != "assistant" ? Turn::kContext
                               : muted             ? Turn::kMuted
                                                   : answers);
  conversation.messages.push_back(std::move(message));
  return absl::OkStatus();
}

}  // namespace

void Conversation::Add(std::string_view role, std::string_view content, Turn turn) {
  messages.push_back(MakeMessage(role, content));
  turns.push_back(turn);
}

Json MakeMessage(std::string_view role, std::string_view content) {
  Json message = Json::object();
  message["role"] = role;
  message["content"] = content;
  return message;
}

absl::Status AddMessages(const Json& list, const MessageKeys& keys, Turn answers,
                         Conversation& conversation) {
  if (conversation.messages.size() + list.size() > kMaxMessages) {
    return BadInput("more than ", kMaxMessages, " messages; split the conversation");
  }
  for (const Json& message : list) {
    const absl::Status added = AddMessage(message, keys, answers, conversation);
    if (!added.ok()) return At(absl::StrCat("message ", conversation.messages.size() + 1), added);
  }
  return absl::OkStatus();
}

}  // namespace traind
