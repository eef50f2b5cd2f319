#include "worker/data/rows/row_formats.h"

#include <algorithm>
#include <optional>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "common/status_macros.h"
#include "worker/data/rows/columns.h"
#include "worker/data/rows/content.h"
#include "worker/data/rows/token_rows.h"
#include "worker/data/rows/tool_calls.h"
#include "worker/data/rows/values.h"
#include "worker/data/text_search.h"

namespace traind {
namespace {

using Column = MappedRow::Column;

constexpr const char* kHistoryNames[] = {"chat_history", "conversation_history"};
constexpr const char* kTemplateArgsNames[] = {"chat_template_args", "template_kwargs",
                                              "template_args"};
constexpr std::string_view kToKeepAsText = "to train it as text, make it the content of a message";
// A shorter input may be among a prompt's words by chance.
constexpr size_t kShortestQuotedInput = 20;

// Whether a string starts as messages do, in JSON or as Python prints them.
bool OpensMessages(std::string_view text) {
  const size_t quote = text.find_first_not_of("[{ \t\r\n");
  if (quote == std::string_view::npos || !absl::StrContains(text.substr(0, quote), '{')) {
    return false;
  }
  const auto has_key = [&](std::string_view key) {
    return absl::StrContainsIgnoreCase(
        text, absl::StrCat(text.substr(quote, 1), key, text.substr(quote, 1), ":"));
  };
  return (text[quote] == '"' || text[quote] == '\'') &&
         ((has_key("role") && has_key("content")) || (has_key("from") && has_key("value")));
}

// The messages that a value is, holds under "messages", or spells in a string. Null for any other.
absl::StatusOr<Json> FindMessages(const Json& value, const std::string& name) {
  if (const auto* text = value.get_ptr<const std::string*>()) {
    if (!OpensMessages(*text)) return Json();
    const absl::StatusOr<Json> parsed = ParseCell(*text, name);
    if (parsed.ok()) return FindMessages(*parsed, name);
    return BadInput(parsed.status().message(), ". It starts as messages do; ", kToKeepAsText);
  }
  // In a list, a role that we do not know is an error rather than a sign of something else.
  const auto is_turn = [](const Json& item) {
    return IsMessage(item) || (FindColumn(item, "role") && FindColumn(item, "content"));
  };
  if (IsMessage(value)) return Json::array({value});
  if (value.is_array() && std::any_of(value.begin(), value.end(), is_turn)) return value;
  const Json* inner = FindField(value, "messages");
  if (inner == nullptr || !inner->is_array() ||
      std::none_of(inner->begin(), inner->end(), IsMessage)) {
    return Json();
  }
  if (value.size() == 1) return *inner;
  return BadInput(Quote(name), " holds a whole row, with messages and more; give its keys columns ",
                  "of their own, or name their paths in data.fields");
}

// One side of an exchange.
struct Side {
  // Null where it is a text.
  Json messages;
  std::string text;

  Json AsMessages(std::string_view role) const {
    return messages.is_null() ? Json::array({MakeMessage(role, text)}) : messages;
  }
};

absl::StatusOr<Side> ReadSide(const Column& column, bool has_own_keys) {
  const Json& value = *column.value;
  Side side;
  ASSIGN_OR_RETURN(side.messages, FindMessages(value, column.name));
  if (!side.messages.is_null()) return side;
  if (value.is_array() && !value.empty()) {
    if (has_own_keys) return Side{.messages = value};
    if (value[0].is_string()) {
      return BadInput(Quote(column.name),
                      " is a list of texts, as in preference data; set train.objective to dpo for "
                      "a better and a worse one, or name one in data.fields by its path, such as ",
                      Quote(column.name + ".0"),
                      ", or write the list as a string to train all of it");
    }
    if (const Json* type = FindField(value[0], "type"); type && *type == "text") {
      return BadInput(Quote(column.name), " is a list of content parts; put it into a message");
    }
  }
  ASSIGN_OR_RETURN(side.text, AsText(value, column.name));
  return side;
}

// Does the same to each of a conversation's lists.
void EditLists(Conversation& chat, const auto& edit) {
  edit(chat.messages);
  edit(chat.turns);
  edit(chat.written);
}

// Reads a prompt and its answer, or a list of messages, with all that stands beside them.
class ChatReader {
 public:
  ChatReader(MappedRow& row, MessageReader& messages, ReadFor purpose = ReadFor::kTraining)
      : row_(row), messages_(messages), purpose_(purpose) {}

  absl::StatusOr<Row::Content> ReadChat(const Json& list, bool wraps_tools) && {
    RETURN_IF_ERROR(messages_.Add(list, Turn::kAnswer, chat_));
    RETURN_IF_ERROR(AddSettings(wraps_tools));
    return std::move(chat_);
  }

  absl::StatusOr<Row::Content> ReadExchange(bool is_alpaca, const PromptFormat* format) && {
    ASSIGN_OR_RETURN(const Json* task, FindTask(is_alpaca));
    const std::string field = is_alpaca ? "output" : "completion";
    const absl::StatusOr<Side> answer = ReadAnswer(field, task);
    if (purpose_ != ReadFor::kPrompt) RETURN_IF_ERROR(answer.status());
    Side prompt;
    if (format != nullptr) {
      ASSIGN_OR_RETURN(prompt.text, format->Fill(row_));
    } else {
      ASSIGN_OR_RETURN(prompt, ReadPrompt(is_alpaca, task));
    }
    RETURN_IF_ERROR(AddHistory());
    const size_t prompt_at = chat_.messages.size();
    RETURN_IF_ERROR(messages_.Add(prompt.AsMessages("user"), Turn::kContext, chat_));
    RETURN_IF_ERROR(PutSystemPromptFirst(prompt_at));
    if (answer.ok()) RETURN_IF_ERROR(AddAnswer(*answer, row_.NameOf(field)));
    // A pair in ShareGPT's form has its conversations as the prompt.
    RETURN_IF_ERROR(AddSettings(is_alpaca || row_.IsMapped("conversations")));
    // Only these can do without a template.
    if (prompt.messages.is_null() && prompt_at == 0 && !chat_.HasRole("system") &&
        (!answer.ok() || answer->messages.is_null()) && chat_.tools.is_null() &&
        chat_.template_args.is_null() && !row_.IsMapped("reasoning")) {
      return PromptAndCompletion{prompt.text, answer.ok() ? answer->text : ""};
    }
    return std::move(chat_);
  }

 private:
  absl::Status AddAnswer(const Side& answer, const std::string& name) {
    if (answer.messages.is_null() && chat_.messages.back()["role"] == "assistant") {
      return BadInput("the prompt ends within an answer, and the rest would become a second one; ",
                      "move its start into the answer's column");
    }
    const size_t answer_at = chat_.messages.size();
    RETURN_IF_ERROR(messages_.Add(answer.AsMessages("assistant"), Turn::kAnswer, chat_));
    RETURN_IF_ERROR(RemoveRepeatedPrompt(answer_at, name));
    return AddReasoning();
  }

  // The prompt's own goes before the history.
  absl::Status PutSystemPromptFirst(size_t at) {
    const std::vector<Json>& all = chat_.messages;
    if (at == 0 || all[at]["role"] != "system") return absl::OkStatus();
    if (all[0]["role"] != "system") {
      EditLists(chat_, [&](auto& list) {
        std::rotate(list.begin(), list.begin() + at, list.begin() + at + 1);
      });
    } else if (SayTheSame(all[0], all[at])) {
      EditLists(chat_, [&](auto& list) { list.erase(list.begin() + at); });
    } else {
      return BadInput("the history and the prompt give different system prompts; remove one");
    }
    return absl::OkStatus();
  }

  // Preference sets give each answer as a whole chat, with or without the prompt's system prompt.
  absl::Status RemoveRepeatedPrompt(size_t answer_at, const std::string& name) {
    const std::vector<Json>& all = chat_.messages;
    const auto answer = all.begin() + answer_at;
    if (answer == all.end() || ((*answer)["role"] != "user" && (*answer)["role"] != "system")) {
      return absl::OkStatus();
    }
    const size_t first = all[0]["role"] == "system" && (*answer)["role"] != "system";
    const auto copy = std::search(answer, all.end(), all.begin() + first, answer, SayTheSame);
    if (copy == all.end()) {
      if (answer[-1]["role"] != "user") return absl::OkStatus();
      if (purpose_ == ReadFor::kPreference) {
        return BadInput(Quote(name), " is a whole chat whose prompt is not the row's; mend the ",
                        "row, or have the chats alone read, with {prompt: none} in data.fields");
      }
      return BadInput(Quote(name), " is a whole chat that does not repeat the prompt; to train ",
                      "it as one, name it as the messages in data.fields");
    }
    for (size_t i = first; i < answer_at; ++i) {
      if (chat_.turns[i] != Turn::kAnswer)
        chat_.turns[copy - all.begin() + i - first] = chat_.turns[i];
    }
    EditLists(chat_,
              [&](auto& list) { list.erase(list.begin() + first, list.begin() + answer_at); });
    return absl::OkStatus();
  }

  // Self-Instruct, where Alpaca's format comes from, has input and output one level down.
  absl::StatusOr<const Json*> FindTask(bool is_alpaca) {
    if (!is_alpaca || row_.Find("output") || row_.IsMapped("output") || !row_.Has("instances")) {
      return nullptr;
    }
    const Json* instances = row_.Find("instances");
    if (!instances->is_array()) {
      row_.MarkRead(instances);
      ASSIGN_OR_RETURN(instances_, ReadList(*instances, "instances"));
      instances = &instances_;
    }
    if (instances->size() == 1) return &instances->front();
    return BadInput("it has ", instances->size(), " instances; write a row for each");
  }

  absl::StatusOr<Side> ReadAnswer(const std::string& field, const Json* task) {
    const Json* value = task ? FindColumn(*task, field) : row_.Find(field);
    if (value == nullptr || value->is_null()) return row_.Lacks(field);
    row_.MarkRead(value);
    if (IsBlank(value)) {
      return BadInput(Quote(row_.NameOf(field)), " is blank; fill it in, or write the row as ",
                      "messages to teach an empty answer");
    }
    ASSIGN_OR_RETURN(Side answer, ReadSide({row_.NameOf(field), value}, row_.IsMapped("role")));
    // It may as well be one answer, to a request for a dialogue.
    if (value->is_string() && answer.messages.size() > 1 && purpose_ != ReadFor::kPreference) {
      Conversation alone;
      RETURN_IF_ERROR(messages_.Add(answer.messages, Turn::kAnswer, alone));
      if (alone.HasRole("user")) {
        return BadInput(Quote(row_.NameOf(field)),
                        " spells a whole chat; to train it as one, name ",
                        "it as the messages in data.fields, and ", kToKeepAsText);
      }
    }
    return answer;
  }

  // An input joins its instruction after a line break, as in LLaMA-Factory and ms-swift.
  absl::StatusOr<Side> ReadPrompt(bool is_alpaca, const Json* task) {
    const std::string field = is_alpaca ? "instruction" : "prompt";
    const Json* value = row_.Locate(field);
    if (value == nullptr) return row_.Lacks(field);
    row_.MarkRead(value);
    Side prompt;
    if (!value->is_null()) {
      ASSIGN_OR_RETURN(prompt, ReadSide({row_.NameOf(field), value}, row_.IsMapped("role")));
    }
    if (!prompt.messages.is_null()) return prompt;
    if (const Json* input = task ? FindColumn(*task, "input") : nullptr; !IsBlank(input)) {
      row_.MarkRead(input);
      RETURN_IF_ERROR(Append({"input", input}, true, prompt.text));
    }
    for (const std::string name : {"input", "context"}) {
      ASSIGN_OR_RETURN(const std::vector<Column> columns, row_.ReadOptional(name));
      const bool is_meant = row_.IsMapped(name) || (is_alpaca && name == "input");
      for (const Column& column : columns) RETURN_IF_ERROR(Append(column, is_meant, prompt.text));
    }
    if (value->is_null() && prompt.text.empty()) return row_.Lacks(field);
    return prompt;
  }

  // A prompt that was built from its row's other columns has them already.
  absl::Status Append(const Column& column, bool is_meant, std::string& prompt) const {
    if (column.value->empty()) return absl::OkStatus();
    ASSIGN_OR_RETURN(const Json messages, FindMessages(*column.value, column.name));
    if (!messages.is_null()) {
      return BadInput(Quote(column.name), " holds messages; if they come before the prompt, set ",
                      "data.fields to {history: ", Quote(column.name), "}");
    }
    ASSIGN_OR_RETURN(const std::string text, AsText(*column.value, column.name));
    const bool was_built = row_.Has("instruction") && !row_.WasRead(row_.Find("instruction"));
    if (!is_meant && (text == prompt || was_built || text.size() >= kShortestQuotedInput) &&
        Holds(prompt, absl::StripAsciiWhitespace(text))) {
      return absl::OkStatus();
    }
    absl::StrAppend(&prompt, prompt.empty() ? "" : "\n", text);
    return absl::OkStatus();
  }

  // The one value that a field has under any of its names.
  absl::StatusOr<std::optional<Column>> ReadOne(const std::string& field,
                                                std::span<const char* const> aliases = {}) {
    ASSIGN_OR_RETURN(std::vector<Column> columns, row_.ReadOptional(field, aliases));
    std::erase_if(columns, [](const Column& column) { return !IsFilled(column.value); });
    if (columns.empty()) return std::nullopt;
    for (const Column& other : columns) {
      if (*other.value == *columns[0].value) continue;
      return BadInput(Quote(columns[0].name), " and ", Quote(other.name), " differ; remove one, ",
                      "or set it to none in data.fields");
    }
    return columns[0];
  }

  absl::Status AddHistory() {
    ASSIGN_OR_RETURN(const std::optional<Column> column, ReadOne("history", kHistoryNames));
    if (!column) return absl::OkStatus();
    ASSIGN_OR_RETURN(const Json history, ReadList(*column->value, column->name));
    Json messages = Json::array();
    for (const Json& turn : history) {
      if (turn.is_object()) {
        messages.push_back(turn);
        continue;
      }
      if (!turn.is_array() || turn.size() != 2) {
        return BadInput(Quote(column->name), " holds ", Describe(turn),
                        ", but must hold messages, or pairs of a prompt and its answer");
      }
      messages.push_back({{"role", "user"}, {"content", turn[0]}});
      messages.push_back({{"role", "assistant"}, {"content", turn[1]}});
    }
    return messages_.Add(messages, Turn::kAnswer, chat_);
  }

  absl::Status AddReasoning() {
    if (!row_.IsMapped("reasoning")) return absl::OkStatus();
    ASSIGN_OR_RETURN(const std::optional<Column> column, ReadOne("reasoning"));
    if (!column) return absl::OkStatus();
    Json& answer = chat_.messages.back();
    if (answer["role"] != "assistant" || answer.contains("reasoning_content")) {
      return BadInput(Quote(column->name), " needs a last answer with no reasoning of its own");
    }
    ASSIGN_OR_RETURN(answer["reasoning_content"], AsText(*column->value, column->name));
    chat_.written.back() = nullptr;
    return absl::OkStatus();
  }

  absl::Status AddSettings(bool wraps_tools) {
    RETURN_IF_ERROR(AddSystemPrompt());
    RETURN_IF_ERROR(AddTools(wraps_tools));
    return AddTemplateArgs();
  }

  absl::Status AddSystemPrompt() {
    ASSIGN_OR_RETURN(const std::optional<Column> column, ReadOne("system", kSystemNames));
    if (!column) return absl::OkStatus();
    const Json& value = *column->value;
    if (value.is_structured() && !(value.is_array() && FindText(value[0], "text"))) {
      return BadInput(Quote(column->name), " is ", Describe(value), ", but must be a text");
    }
    const absl::StatusOr<Content> content = ReadContent({{"content", value}}, "system");
    RETURN_IF_ERROR(At(Quote(column->name), content.status()));
    const std::string& system = content->text;
    if (chat_.messages.empty() || chat_.messages[0]["role"] != "system") {
      chat_.Prepend("system", system);
    } else if (absl::StripAsciiWhitespace(system) !=
               absl::StripAsciiWhitespace(chat_.messages[0]["content"].get_ref<std::string&>())) {
      return BadInput("the column ", Quote(column->name), " and the first message give different ",
                      "system prompts; remove one, or set the column to none in data.fields");
    }
    return absl::OkStatus();
  }

  // Only some rows may have tools, so a renamed column need not be in each.
  absl::Status AddTools(bool wraps) {
    row_.MarkRead(row_.Locate("tools"));
    const bool older = !IsFilled(row_.Find("tools")) && !row_.IsMapped("tools");
    const std::string field = older ? "functions" : "tools";
    if (!row_.Has(field)) return absl::OkStatus();
    ASSIGN_OR_RETURN(const Json* given, row_.Read(field));
    ASSIGN_OR_RETURN(Json tools, ReadList(*given, row_.NameOf(field)));
    if (older || wraps) WrapFunctions(tools);
    if (!tools.empty()) chat_.tools = std::move(tools);
    return absl::OkStatus();
  }

  absl::Status AddTemplateArgs() {
    ASSIGN_OR_RETURN(const auto column, ReadOne("chat_template_kwargs", kTemplateArgsNames));
    Json args = Json::object();
    if (column) {
      ASSIGN_OR_RETURN(const Json given, ReadObject(*column->value, column->name));
      args = WithoutNullFields(given);
    }
    // Some sets give these columns of their own.
    for (const std::string name : {"enable_thinking", "reasoning_effort"}) {
      if (!row_.Has(name) || args.contains(name)) continue;
      ASSIGN_OR_RETURN(const Json* value, row_.Read(name));
      const std::optional<bool> flag = name == "enable_thinking" ? AsFlag(*value) : std::nullopt;
      args[name] = flag ? Json(*flag) : *value;
    }
    if (!args.empty()) chat_.template_args = std::move(args);
    return absl::OkStatus();
  }

  MappedRow& row_;
  MessageReader& messages_;
  const ReadFor purpose_;
  Conversation chat_;
  // Where a cell spelled them.
  Json instances_;
};

absl::StatusOr<Row::Content> ReadText(RowFormat& format, MappedRow& row, MessageReader& reader) {
  if (row.Locate("text") && !row.Find("text")) return PlainText{};
  ASSIGN_OR_RETURN(const Json* value, row.Read("text"));
  const std::string name = row.NameOf("text");
  ASSIGN_OR_RETURN(const Json messages, FindMessages(*value, name));
  if (!messages.is_null()) {
    format = RowFormat::kMessages;
    return ChatReader(row, reader).ReadChat(messages, false);
  }
  if (value->is_structured()) {
    return BadInput(Quote(name), " is ", Describe(*value), ", but must be a string");
  }
  ASSIGN_OR_RETURN(std::string text, AsText(*value, name));
  return PlainText{std::move(text)};
}

}  // namespace

absl::StatusOr<Row::Content> ReadAs(RowFormat& format, MappedRow& row, MessageReader& messages,
                                    const PromptFormat* prompt_format, ReadFor purpose) {
  if (format == RowFormat::kIds && purpose == ReadFor::kPreference) {
    ASSIGN_OR_RETURN(Example example, ReadPromptedIds(row));
    return std::vector<Example>{std::move(example)};
  }
  if (format == RowFormat::kIds) {
    ASSIGN_OR_RETURN(std::vector<Example> sequences, ReadTokenRow(row));
    return sequences;
  }
  if (format == RowFormat::kText) return ReadText(format, row, messages);
  if (format == RowFormat::kPair || format == RowFormat::kAlpaca) {
    return ChatReader(row, messages, purpose)
        .ReadExchange(format == RowFormat::kAlpaca, prompt_format);
  }
  const std::string field = format == RowFormat::kMessages ? "messages" : "conversations";
  ASSIGN_OR_RETURN(const Json* value, row.Read(field));
  ASSIGN_OR_RETURN(const Json list, ReadList(*value, row.NameOf(field)));
  return ChatReader(row, messages).ReadChat(list, format == RowFormat::kShareGpt);
}

}  // namespace traind
