#include "worker/data/messages.h"

#include "common/status_macros.h"

namespace traind {
namespace {

// Each answer is located by rendering the messages before it, which takes quadratic time.
constexpr size_t kMaxMessages = 1000;

// Exports from tables give every message every key, with null where it does not apply.
Json WithoutNullFields(const Json& object) {
  Json kept = Json::object();
  for (const auto& [key, value] : object.items()) {
    if (!value.is_null()) kept[key] = value;
  }
  return kept;
}

absl::StatusOr<std::string> ReadRole(const Json& message) {
  JsonFields fields(message);
  const std::string role = fields.Text("role", "");
  if (role == "developer") return "system";
  if (role == "system" || role == "user" || role == "assistant" || role == "tool") return role;
  fields.Refuse("role", "but must be system, user, assistant or tool");
  return fields.status();
}

absl::StatusOr<std::string> ReadContent(const Json& message) {
  const Json* content = FindField(message, "content");
  if (content == nullptr && message.contains("tool_calls")) return "";
  if (content == nullptr) return BadInput("it has no content");
  if (content->is_string()) return content->get<std::string>();
  if (!content->is_array()) {
    return BadInput("content is ", Describe(*content), ", but must be a string or a list of texts");
  }
  std::string text;
  for (const Json& part : *content) {
    const Json* piece = part.is_string() ? &part : FindField(part, "text");
    if (piece == nullptr || !piece->is_string()) {
      return BadInput("content has the part ", Describe(part), ", but only text can be trained");
    }
    text += piece->get<std::string>();
  }
  return text;
}

absl::StatusOr<Json> NormalizeCall(const Json& given) {
  const Json* wrapped = FindField(given, "function");
  const Json& function = wrapped ? *wrapped : given;
  JsonFields fields(function);
  const std::string name = fields.Text("name", "");
  if (name.empty()) return BadInput("the tool call ", Describe(given), " names no function");
  Json arguments = fields.Find("arguments") ? *fields.Find("arguments") : Json::object();
  if (arguments.is_string()) {
    const auto& text = arguments.get_ref<const std::string&>();
    absl::StatusOr<Json> parsed = ParseJsonObject(text.empty() ? "{}" : text);
    RETURN_IF_ERROR(At("the arguments of " + Quote(name), parsed.status()));
    arguments = *std::move(parsed);
  }
  if (!arguments.is_object()) return BadInput("the arguments of ", Quote(name), " are no object");
  Json call = wrapped ? WithoutNullFields(given) : Json{{"type", "function"}};
  if (const Json* id = FindField(given, "id")) call["id"] = *id;
  call["function"] = {{"name", name}, {"arguments", arguments}};
  return call;
}

absl::Status NormalizeCalls(Json& message) {
  if (message.contains("function_call")) return BadInput("write function_call as tool_calls");
  const auto calls = message.find("tool_calls");
  if (calls == message.end()) return absl::OkStatus();
  if (!calls->is_array()) return BadInput("tool_calls must be a list");
  for (Json& call : *calls) {
    ASSIGN_OR_RETURN(call, NormalizeCall(call));
  }
  if (calls->empty()) message.erase(calls);
  return absl::OkStatus();
}

absl::Status AddMessage(const Json& given, Answers answers, Conversation& conversation) {
  if (!given.is_object()) return BadInput(Describe(given), " is no object with role and content");
  Json message = WithoutNullFields(given);
  ASSIGN_OR_RETURN(const std::string role, ReadRole(message));
  RETURN_IF_ERROR(NormalizeCalls(message));
  ASSIGN_OR_RETURN(const std::string content, ReadContent(message));
  message["role"] = role;
  message["content"] = content;
  JsonFields fields(given);
  const bool counts = fields.Integer("weight", 1, 0, 1) == 1;
  RETURN_IF_ERROR(fields.status());
  conversation.trained.push_back(role == "assistant" && answers == Answers::kTrained && counts);
  conversation.messages.push_back(std::move(message));
  return absl::OkStatus();
}

}  // namespace

Json MakeMessage(std::string_view role, std::string_view content) {
  return {{"role", role}, {"content", content}};
}

absl::Status AddMessages(const Json& list, Answers answers, Conversation& conversation) {
  if (!list.is_array()) return BadInput(Describe(list), " is not a list of messages");
  if (conversation.messages.size() + list.size() > kMaxMessages) {
    return BadInput("more than ", kMaxMessages, " messages; split the conversation");
  }
  for (const Json& message : list) {
    const std::string place = absl::StrCat("message ", conversation.messages.size() + 1);
    RETURN_IF_ERROR(At(place, AddMessage(message, answers, conversation)));
  }
  return absl::OkStatus();
}

absl::Status SetTools(const Json& tools, Conversation& conversation) {
  Json list = tools;
  if (tools.is_string()) {
    const auto& text = tools.get_ref<const std::string&>();
    const auto parsed = ParseJsonObject("{\"tools\":" + (text.empty() ? "[]" : text) + "}");
    if (parsed.ok()) list = parsed->at("tools");
  }
  if (!list.is_array()) return BadInput("tools is ", Describe(tools), ", but must be a list");
  if (!list.empty()) conversation.tools = std::move(list);
  return absl::OkStatus();
}

}  // namespace traind
