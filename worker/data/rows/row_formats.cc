#include "worker/data/rows/row_formats.h"

#include <algorithm>
#include <limits>

#include "common/status_macros.h"
#include "worker/data/rows/columns.h"
#include "worker/data/rows/tool_calls.h"

namespace traind {
namespace {

absl::StatusOr<std::string> TextOf(const MappedRow& row, const std::string& field) {
  const Json* value = row.Find(field);
  if (value == nullptr) return row.Lacks(field);
  if (value->is_string()) return value->get<std::string>();
  return BadInput(Quote(row.NameOf(field)), " is ", Describe(*value), ", but must be a string");
}

absl::StatusOr<Json> ListOf(const MappedRow& row, const std::string& field) {
  const Json* value = row.Find(field);
  if (value == nullptr) return row.Lacks(field);
  return ReadList(*value, row.NameOf(field));
}

// An optional column may be blank. One that data.fields renames must exist, or a typo would hide
// it.
absl::StatusOr<bool> HasOptional(const MappedRow& row, const std::string& field) {
  if (row.NameOf(field) != field && !FindColumn(row.json(), row.NameOf(field)))
    return row.Lacks(field);
  return row.Has(field);
}

absl::StatusOr<std::string> OptionalText(const MappedRow& row, const std::string& field) {
  ASSIGN_OR_RETURN(const bool given, HasOptional(row, field));
  return given ? TextOf(row, field) : "";
}

absl::StatusOr<std::vector<int32_t>> IdsOf(const MappedRow& row, const std::string& field) {
  ASSIGN_OR_RETURN(const Json list, ListOf(row, field));
  std::vector<int32_t> ids;
  for (const Json& id : list) {
    if (!id.is_number_integer() ||
        std::abs(id.get<double>()) > std::numeric_limits<int32_t>::max()) {
      return BadInput(Quote(row.NameOf(field)), " holds ", Describe(id), ", which is no token id");
    }
    ids.push_back(id.get<int32_t>());
  }
  return ids;
}

absl::StatusOr<Row::Content> ReadIds(const MappedRow& row) {
  Example example;
  ASSIGN_OR_RETURN(example.ids, IdsOf(row, "input_ids"));
  const bool labelled = row.Has("labels") || row.IsMapped("labels");
  ASSIGN_OR_RETURN(example.labels, labelled ? IdsOf(row, "labels") : example.ids);
  if (example.labels.size() != example.ids.size()) {
    return BadInput("it has ", example.ids.size(), " ids and ", example.labels.size(),
                    " labels; give one label for each id, unshifted");
  }
  if (!row.Has("attention_mask")) return example;
  ASSIGN_OR_RETURN(const Json mask, ListOf(row, "attention_mask"));
  if (std::count(mask.begin(), mask.end(), 0) > 0) {
    return BadInput("its attention_mask hides tokens; remove the padding, since rows are packed");
  }
  return example;
}

// OpenAI's formats have the system prompt among the messages, so there the column is an extra one.
bool IsOpenAis(RowFormat format) {
  return format == RowFormat::kMessages || format == RowFormat::kPair;
}

absl::Status AddSystemPrompt(RowFormat format, const MappedRow& row, Conversation& conversation) {
  if (IsOpenAis(format) && !row.IsMapped("system")) return absl::OkStatus();
  ASSIGN_OR_RETURN(const std::string system, OptionalText(row, "system"));
  if (system.empty()) return absl::OkStatus();
  std::vector<Json>& messages = conversation.messages;
  if (!messages.empty() && messages[0]["role"] == "system") {
    if (messages[0]["content"] == system) return absl::OkStatus();
    return BadInput("the column ", Quote(row.NameOf("system")), " and the first message give ",
                    "different system prompts; remove one");
  }
  messages.insert(messages.begin(), MakeMessage("system", system));
  conversation.turns.insert(conversation.turns.begin(), Turn::kContext);
  return absl::OkStatus();
}

absl::Status AddTools(RowFormat format, const MappedRow& row, Conversation& conversation) {
  const bool older = !row.Has("tools") && row.Has("functions");
  if (!older && !row.Has("tools")) return absl::OkStatus();
  ASSIGN_OR_RETURN(Json tools, ListOf(row, older ? "functions" : "tools"));
  if (older || !IsOpenAis(format)) WrapFunctions(tools);
  if (!tools.empty()) conversation.tools = std::move(tools);
  return absl::OkStatus();
}

absl::StatusOr<Row::Content> ReadConversation(RowFormat format, const MappedRow& row,
                                              const Json& context, const Json& answers) {
  const MessageKeys keys = {row.IsMapped("role") ? row.NameOf("role") : "",
                            row.IsMapped("content") ? row.NameOf("content") : ""};
  Conversation conversation;
  RETURN_IF_ERROR(AddMessages(context, keys, Turn::kContext, conversation));
  RETURN_IF_ERROR(AddMessages(answers, keys, Turn::kAnswer, conversation));
  RETURN_IF_ERROR(AddSystemPrompt(format, row, conversation));
  RETURN_IF_ERROR(AddTools(format, row, conversation));
  return conversation;
}

absl::StatusOr<Json> AsMessages(const MappedRow& row, const std::string& field,
                                std::string_view role) {
  const Json* value = row.Find(field);
  if (value && value->is_array()) return *value;
  if (value && (FindColumn(*value, "role") || FindColumn(*value, "from"))) {
    return Json::array({*value});
  }
  ASSIGN_OR_RETURN(const std::string text, TextOf(row, field));
  return Json::array({MakeMessage(role, text)});
}

absl::StatusOr<Row::Content> ReadPair(const MappedRow& row) {
  const Json* prompt = row.Find("prompt");
  const Json* completion = row.Find("completion");
  ASSIGN_OR_RETURN(const bool has_system,
                   row.IsMapped("system") ? HasOptional(row, "system") : false);
  if (prompt && prompt->is_string() && completion && completion->is_string() && !has_system &&
      !row.Has("tools")) {
    return PromptAndCompletion{prompt->get<std::string>(), completion->get<std::string>()};
  }
  ASSIGN_OR_RETURN(const Json answers, AsMessages(row, "completion", "assistant"));
  ASSIGN_OR_RETURN(const Json context, AsMessages(row, "prompt", "user"));
  return ReadConversation(RowFormat::kPair, row, context, answers);
}

// The instruction and its input are joined by a line break, as LLaMA-Factory joins them.
absl::StatusOr<PromptAndCompletion> ReadInstruction(const MappedRow& row) {
  const RowParser::Fields unmapped;
  Json instances;
  // Self-Instruct, where Alpaca's format comes from, has input and output one level down.
  if (!row.Find("output") && !row.IsMapped("output") && row.Has("instances")) {
    ASSIGN_OR_RETURN(instances, ListOf(row, "instances"));
    if (instances.size() != 1) {
      return BadInput("it has ", instances.size(), " instances; write a row for each");
    }
  }
  const MappedRow task = instances.is_null() ? row : MappedRow(instances[0], unmapped);
  if (const Json* output = task.Find("output"); output && output->is_array()) {
    return BadInput(Quote(task.NameOf("output")), " is a list, as in preference data, but must ",
                    "be one answer; keep the best");
  }
  PromptAndCompletion pair;
  ASSIGN_OR_RETURN(pair.prompt, TextOf(row, "instruction"));
  ASSIGN_OR_RETURN(const std::string input, OptionalText(task, "input"));
  ASSIGN_OR_RETURN(pair.completion, TextOf(task, "output"));
  absl::StrAppend(&pair.prompt, pair.prompt.empty() || input.empty() ? "" : "\n", input);
  return pair;
}

absl::StatusOr<Json> ReadHistory(const MappedRow& row) {
  Json messages = Json::array();
  ASSIGN_OR_RETURN(const bool given, HasOptional(row, "history"));
  if (!given) return messages;
  ASSIGN_OR_RETURN(const Json history, ListOf(row, "history"));
  for (const Json& turn : history) {
    if (!turn.is_array() || turn.size() != 2 || !turn[0].is_string() || !turn[1].is_string()) {
      return BadInput(Quote(row.NameOf("history")), " holds ", Describe(turn),
                      ", but must hold pairs of a prompt and its answer");
    }
    messages.push_back(MakeMessage("user", turn[0].get<std::string>()));
    messages.push_back(MakeMessage("assistant", turn[1].get<std::string>()));
  }
  return messages;
}

absl::StatusOr<Row::Content> ReadAlpaca(const MappedRow& row) {
  ASSIGN_OR_RETURN(PromptAndCompletion pair, ReadInstruction(row));
  ASSIGN_OR_RETURN(Json messages, ReadHistory(row));
  ASSIGN_OR_RETURN(const bool has_system, HasOptional(row, "system"));
  if (messages.empty() && !has_system && !row.Has("tools")) return pair;
  messages.push_back(MakeMessage("user", pair.prompt));
  messages.push_back(MakeMessage("assistant", pair.completion));
  return ReadConversation(RowFormat::kAlpaca, row, Json::array(), messages);
}

}  // namespace

std::string MappedRow::NameOf(const std::string& field) const {
  const auto renamed = fields_.find(field);
  return renamed == fields_.end() ? field : renamed->second;
}

const Json* MappedRow::Find(const std::string& field) const {
  const Json* value = FindColumn(row_, NameOf(field));
  return value && !value->is_null() ? value : nullptr;
}

bool MappedRow::Has(const std::string& field) const { return !IsBlank(Find(field)); }

absl::Status MappedRow::Lacks(const std::string& field) const {
  const std::string name = NameOf(field);
  return BadInput(Quote(name), FindColumn(row_, name) ? " is null; " : " is missing; ",
                  ListColumns(row_));
}

absl::StatusOr<Row::Content> ReadAs(RowFormat format, const MappedRow& row) {
  if (format == RowFormat::kIds) return ReadIds(row);
  if (format == RowFormat::kPair) return ReadPair(row);
  if (format == RowFormat::kAlpaca) return ReadAlpaca(row);
  if (format == RowFormat::kText) {
    ASSIGN_OR_RETURN(std::string text, TextOf(row, "text"));
    return PlainText{std::move(text)};
  }
  ASSIGN_OR_RETURN(const Json messages,
                   ListOf(row, format == RowFormat::kMessages ? "messages" : "conversations"));
  return ReadConversation(format, row, Json::array(), messages);
}

}  // namespace traind
