#include "worker/data/rows/messages.h"

#include <algorithm>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/strip.h"
#include "common/status_macros.h"
#include "worker/data/rows/columns.h"
#include "worker/data/rows/content.h"
#include "worker/data/rows/message_masks.h"
#include "worker/data/rows/row_advice.h"
#include "worker/data/rows/tool_calls.h"

namespace traind {
namespace {

// Each answer is located by rendering the messages before it, which takes quadratic time.
constexpr size_t kMaxMessages = 1000;

constexpr std::string_view kReadKeys[] = {"role",          "content", "tool_calls",
                                          "function_call", "refusal", "reasoning_content",
                                          "reasoning",     "thinking"};
// These too may come in any letter case.
constexpr std::string_view kOtherKeys[] = {"from", "value", "tool_call_id", "name"};
// Roles that templates print or test for, though they have other names here.
constexpr std::string_view kTemplatesRoles[] = {"developer", "ipython", "function"};

// Stands for a role until the calls are out of the content.
constexpr std::string_view kCaller = "function_call";
using Role = std::pair<std::string_view, std::string_view>;
constexpr Role kRoles[] = {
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

// A template that takes lists as parts would print only such items' texts.
bool PassesForParts(const Json& value) {
  const auto has_text = [](const Json& item) { return FindField(item, "text") != nullptr; };
  return value.is_array() && std::any_of(value.begin(), value.end(), has_text);
}

// What a message in Harmony's own form is: reasoning, words before a call, a call, or a reply.
enum class Channel { kNone, kAnalysis, kPreamble, kCall, kText };

absl::Status RefuseLonePreamble() {
  return BadInput("the text in the channel commentary leads into no call, and would be trained as ",
                  "a final answer; put it right before its call, or remove it");
}

// Takes the keys that say so from an assistant's message. A call's text is its arguments.
absl::StatusOr<Channel> TakeChannel(Json& message) {
  JsonFields fields(message);
  const std::string channel = fields.Text("channel", "");
  if (channel != "analysis" && channel != "commentary" && channel != "final") return Channel::kNone;
  const std::string recipient = fields.Text("recipient", "all");
  for (const char* key : {"channel", "recipient", "content_type"}) message.erase(key);
  if (recipient.empty() || recipient == "all" || recipient == "user") {
    if (channel == "commentary" && !message.contains("tool_calls")) return Channel::kPreamble;
    const bool has_more = message.contains("tool_calls") || FindField(message, "thinking");
    return channel == "analysis" && !has_more ? Channel::kAnalysis : Channel::kText;
  }
  if (message.contains("tool_calls")) return Channel::kCall;
  std::string_view name = recipient;
  if (!absl::ConsumePrefix(&name, "functions.")) {
    return BadInput("its recipient is ", Quote(recipient), ", but only calls to functions can be ",
                    "trained, as in \"functions.get_weather\"; remove the row");
  }
  ASSIGN_OR_RETURN(const Content arguments, ReadContent(message, "assistant"));
  const Json call = {{"name", name}, {"arguments", arguments.text}};
  message["tool_calls"] = Json::array({call});
  message["content"] = "";
  return Channel::kCall;
}

// ms-swift writes each call of a turn, and the text before them, as a message of its own. Harmony
// writes the reasoning so too.
absl::Status JoinToAnswer(Json rest, Turn turn, Conversation& conversation) {
  Json& answer = conversation.messages.back();
  if (turn != conversation.turns.back()) {
    return BadInput("this message belongs to the answer before it, but only one of them is ",
                    "trained; give both the same mask");
  }
  auto& content = answer["content"].get_ref<std::string&>();
  const bool has_replied = !content.empty() || answer.contains("tool_calls");
  content += rest["content"].get_ref<const std::string&>();
  if (const std::string* reasoning = FindText(rest, "reasoning_content")) {
    const std::string* earlier = FindText(answer, "reasoning_content");
    if (earlier != nullptr && has_replied) {
      return BadInput("this call and the answer before it are one turn, and both have reasoning");
    }
    answer["reasoning_content"] = earlier ? *earlier + "\n\n" + *reasoning : *reasoning;
  }
  for (Json& call : rest["tool_calls"]) answer["tool_calls"].push_back(std::move(call));
  conversation.written.back() = nullptr;
  return absl::OkStatus();
}

// In Gemma's own form, one message has the calls, their results and the reply to those.
absl::Status SplitAtResults(Conversation& conversation) {
  Json& calls = conversation.messages.back();
  const Json* results = FindField(calls, "tool_responses");
  if (calls["role"] != "assistant" || !IsFilled(results)) return absl::OkStatus();
  const auto is_result = [](const Json& item) { return item.contains("response"); };
  if (!results->is_array() || !std::all_of(results->begin(), results->end(), is_result)) {
    return BadInput(R"(tool_responses must be a list of {"name": ..., "response": ...})");
  }
  const auto reply = std::exchange(calls["content"], "").get<std::string>();
  const Turn turn = conversation.turns.back();
  Json reasoning;
  if (!calls.contains("tool_calls")) {
    conversation.turns.back() = Turn::kContext;
    if (const Json* own = FindField(calls, "reasoning_content")) reasoning = *own;
    for (const char* key : {"reasoning_content", "reasoning", "thinking"}) calls.erase(key);
  }
  conversation.written.back() = nullptr;
  if (reply.empty() && reasoning.is_null()) return absl::OkStatus();
  conversation.Add("assistant", reply, turn);
  if (!reasoning.is_null()) conversation.messages.back()["reasoning_content"] = reasoning;
  return absl::OkStatus();
}

}  // namespace

void Conversation::Add(std::string_view role, std::string_view content, Turn turn) {
  messages.push_back(MakeMessage(role, content));
  turns.push_back(turn);
  written.emplace_back();
}

void Conversation::Prepend(std::string_view role, std::string_view content) {
  messages.insert(messages.begin(), MakeMessage(role, content));
  turns.insert(turns.begin(), Turn::kContext);
  written.emplace(written.begin());
}

void Conversation::AddFrom(const Conversation& source, size_t index, const Json& replacement) {
  const bool is_replaced = !replacement.is_null();
  messages.push_back(is_replaced ? replacement : source.messages[index]);
  turns.push_back(source.turns[index]);
  written.push_back(is_replaced ? Json() : source.written[index]);
  origins.push_back(source.origins.empty() ? index : source.origins[index]);
}

std::string Conversation::NameOf(size_t index) const {
  return absl::StrCat("message ", (origins.empty() ? index : origins[index]) + 1);
}

bool Conversation::HasRole(std::string_view role) const {
  return std::ranges::any_of(messages, [&](const Json& message) {
    return message.at("role").get_ref<const std::string&>() == role;
  });
}

Json MakeMessage(std::string_view role, std::string_view content) {
  Json message = Json::object();
  message["role"] = role;
  message["content"] = content;
  return message;
}

bool SayTheSame(const Json& one, const Json& other) {
  const auto text = [](const Json& message) {
    return absl::StripAsciiWhitespace(message["content"].get_ref<const std::string&>());
  };
  return one["role"] == other["role"] && text(one) == text(other) &&
         one.value("tool_calls", Json()) == other.value("tool_calls", Json());
}

bool IsMessage(const Json& value) {
  const std::string* role = FindText(value, "role");
  if (role == nullptr) role = FindText(value, "from");
  const auto has = [&](std::string_view key) { return key != "role" && FindColumn(value, key); };
  return role != nullptr && std::ranges::count(kRoles, Folded(*role), &Role::first) > 0 &&
         (has("value") || std::ranges::any_of(kReadKeys, has));
}

// Keys that we do not know stay as they are, since a template may print them.
Json MessageReader::WithUsualKeys(const Json& given) {
  Json message = WithoutNullFields(given);
  if (given.contains("content")) message["content"] = given["content"];
  for (const auto& [key, value] : given.get_ref<const Json::object_t&>()) {
    const std::string folded = Folded(key);
    const auto is_key = [&](std::string_view name) { return SameName(key, name); };
    if (!options_.role.empty() && is_key(options_.role)) {
      Rename(message, key, *renamed_.insert("role").first);
    } else if (!options_.content.empty() && is_key(options_.content)) {
      Rename(message, key, *renamed_.insert("content").first);
    } else if (!is_key("role") && !is_key("content") &&
               std::ranges::any_of(options_.ignored, is_key)) {
      other_keys_.insert(key);
      message.erase(key);
    } else if (std::ranges::count(kReadKeys, folded) + std::ranges::count(kOtherKeys, folded) > 0 &&
               !FindField(message, folded)) {
      Rename(message, key, folded);
    }
  }
  if (!FindField(message, "role")) Rename(message, "from", "role");
  if (!FindField(message, "content")) Rename(message, "value", "content");
  return message;
}

absl::Status MessageReader::AddMessage(const Json& given, Turn answers,
                                       Conversation& conversation) {
  if (!given.is_object()) {
    return BadInput(Describe(given), " does not say who speaks; write each message as ",
                    R"({"role": "user", "content": ...})");
  }
  Json message = WithUsualKeys(given);
  ASSIGN_OR_RETURN(std::string_view role, ReadRole(message));
  RETURN_IF_ERROR(RefuseMedia(message));
  ASSIGN_OR_RETURN(const Channel channel,
                   role == "assistant" ? TakeChannel(message) : Channel::kNone);
  for (const auto& [key, value] : message.get_ref<const Json::object_t&>()) {
    const bool is_flag = value.is_boolean() && key != "content";
    // It pairs a result with its call, whether or not the template prints it.
    if (key == "tool_call_id") continue;
    if (IsFilled(&value) && !IsMaskKey(key) &&
        (is_flag || std::ranges::count(kReadKeys, key) == 0)) {
      other_keys_.insert(key);
    }
  }
  const bool is_call = role == kCaller;
  if (is_call) role = "assistant";
  const bool is_usual = !is_call && channel == Channel::kNone && !message.contains("function_call");
  Json written = is_usual ? message : Json();
  if (is_call) RETURN_IF_ERROR(MoveCallsOutOfContent(message));
  RETURN_IF_ERROR(NormalizeCalls(message));
  ASSIGN_OR_RETURN(Content content, ReadContent(message, role));
  if (content.is_value) {
    if (!written.is_null() && PassesForParts(message["content"])) written["content"] = content.text;
    // A key such as "weight" in a value is no mask.
    message["content"] = nullptr;
  }
  ASSIGN_OR_RETURN(const bool muted, IsMuted(message, role, options_.trains_context));
  if (channel == Channel::kAnalysis) content.reasoning += std::exchange(content.text, "");
  message["role"] = role;
  message["content"] = std::move(content.text);
  if (!content.reasoning.empty()) message["reasoning_content"] = std::move(content.reasoning);
  const Turn turn = role != "assistant" ? Turn::kContext : muted ? Turn::kMuted : answers;
  if (std::exchange(is_in_preamble_, channel == Channel::kPreamble) && channel != Channel::kCall) {
    return RefuseLonePreamble();
  }
  const bool follows_analysis = std::exchange(is_in_analysis_, channel == Channel::kAnalysis);
  const bool continues = (follows_analysis && role == "assistant") || channel == Channel::kCall ||
                         (is_call && message.contains("tool_calls"));
  if (continues && !conversation.messages.empty() &&
      conversation.messages.back()["role"] == "assistant") {
    return JoinToAnswer(std::move(message), turn, conversation);
  }
  if (!written.is_null() && std::ranges::count(kTemplatesRoles, *FindText(written, "role")) == 0) {
    written["role"] = role;
  }
  conversation.written.push_back(written == message ? Json() : std::move(written));
  conversation.turns.push_back(turn);
  conversation.messages.push_back(std::move(message));
  return SplitAtResults(conversation);
}

absl::Status MessageReader::Add(const Json& list, Turn answers, Conversation& conversation) {
  const size_t earlier = conversation.messages.size();
  if (earlier + list.size() > kMaxMessages) {
    return BadInput("more than ", kMaxMessages, " messages; split the conversation");
  }
  for (size_t i = 0; i < list.size(); ++i) {
    const absl::Status added = AddMessage(list[i], answers, conversation);
    if (!added.ok()) return At(absl::StrCat("message ", earlier + i + 1), added);
  }
  if (!std::exchange(is_in_preamble_, false)) return absl::OkStatus();
  return At(absl::StrCat("message ", earlier + list.size()), RefuseLonePreamble());
}

}  // namespace traind
