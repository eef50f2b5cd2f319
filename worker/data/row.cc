#include "worker/data/row.h"

#include <algorithm>
#include <limits>

#include "absl/strings/ascii.h"
#include "absl/strings/str_join.h"
#include "common/status_macros.h"

namespace traind {
namespace {

// The first four each mark a kind of row, and the first that a row has decides.
constexpr const char* kFields[] = {"input_ids", "messages", "completion", "text",
                                   "prompt",    "labels",   "tools"};
constexpr std::span<const char* const> kKinds(kFields, 4);

absl::StatusOr<Json> ParseLine(std::string_view line) {
  absl::StatusOr<Json> row = ParseJsonObject(line);
  if (row.ok()) return row;
  const std::string_view text = absl::StripAsciiWhitespace(line);
  if (text.starts_with('[') || text == "{") {
    return BadInput("this is JSON, not JSONL; write one whole object on each line, such as with ",
                    "`jq -c '.[]'` for an array");
  }
  return row;
}

std::string ListFields(const Json& row) {
  Json names = Json::array();
  for (const auto& [key, value] : row.items()) {
    names.push_back(value.is_null() ? key + " (null)" : key);
  }
  return "the row has the fields " + Describe(names);
}

absl::Status Lacks(const Json& row, const std::string& name) {
  return BadInput(Quote(name), row.contains(name) ? " is null; " : " is missing; ",
                  ListFields(row));
}

absl::StatusOr<std::vector<int32_t>> ReadIds(const Json& list, const std::string& name) {
  if (!list.is_array()) return BadInput(Quote(name), " must be a list of whole numbers");
  std::vector<int32_t> ids;
  for (const Json& id : list) {
    if (!id.is_number_integer() ||
        std::abs(id.get<double>()) > std::numeric_limits<int32_t>::max()) {
      return BadInput(Quote(name), " holds ", Describe(id), ", which is no token id");
    }
    ids.push_back(id.get<int32_t>());
  }
  return ids;
}

Json AsMessages(const Json& value, std::string_view role) {
  return value.is_string() ? Json::array({MakeMessage(role, value.get<std::string>())}) : value;
}

}  // namespace

absl::StatusOr<RowParser> RowParser::Create(std::map<std::string, std::string> fields) {
  for (const auto& [ours, theirs] : fields) {
    if (std::ranges::count(kFields, ours) > 0) continue;
    return BadInput("data.fields has the key ", Quote(ours), "; its keys are ",
                    absl::StrJoin(kFields, ", "), ", and its values are the file's own names");
  }
  return RowParser(std::move(fields));
}

std::string RowParser::NameOf(const std::string& field) const {
  const auto renamed = fields_.find(field);
  return renamed == fields_.end() ? field : renamed->second;
}

const Json* RowParser::Find(const Json& row, const std::string& field) const {
  return FindField(row, NameOf(field));
}

// A kind that the job names outranks whatever else a row holds.
std::string RowParser::ChooseKind(const Json& row) const {
  for (const char* kind : kKinds) {
    if (fields_.contains(kind)) return kind;
  }
  if (fields_.contains("prompt")) return "completion";
  for (const char* kind : kKinds) {
    if (Find(row, kind)) return kind;
  }
  return "";
}

absl::StatusOr<Row> RowParser::Parse(std::string_view line) const {
  ASSIGN_OR_RETURN(const Json row, ParseLine(line));
  const std::string kind = ChooseKind(row);
  if (kind.empty()) {
    return BadInput(ListFields(row), ", and needs messages, prompt and completion, text, or ",
                    "input_ids; give other names in data.fields, such as ",
                    "{prompt: question, completion: answer}");
  }
  if (!Find(row, kind)) return Lacks(row, NameOf(kind));
  if (kind == "input_ids") return ParseIds(row);
  if (kind == "messages") return ParseConversation(row, Json::array(), *Find(row, kind));
  if (kind == "completion") return ParsePair(row);
  ASSIGN_OR_RETURN(std::string text, ReadText(row, kind));
  return PlainText{std::move(text)};
}

absl::StatusOr<Row> RowParser::ParseIds(const Json& row) const {
  Example example;
  ASSIGN_OR_RETURN(example.ids, ReadIds(*Find(row, "input_ids"), NameOf("input_ids")));
  const Json* labels = Find(row, "labels");
  if (!labels && fields_.contains("labels")) return Lacks(row, NameOf("labels"));
  ASSIGN_OR_RETURN(example.labels, labels ? ReadIds(*labels, NameOf("labels")) : example.ids);
  if (example.labels.size() != example.ids.size()) {
    return BadInput("it has ", example.ids.size(), " ids and ", example.labels.size(),
                    " labels; give one label for each id, unshifted");
  }
  const Json* mask = FindField(row, "attention_mask");
  if (mask && std::count(mask->begin(), mask->end(), 0) > 0) {
    return BadInput("its attention_mask hides tokens; remove the padding, since rows are packed");
  }
  return example;
}

absl::StatusOr<Row> RowParser::ParseConversation(const Json& row, const Json& context,
                                                 const Json& answers) const {
  Conversation conversation;
  RETURN_IF_ERROR(AddMessages(context, Answers::kContext, conversation));
  RETURN_IF_ERROR(AddMessages(answers, Answers::kTrained, conversation));
  if (const Json* tools = Find(row, "tools")) RETURN_IF_ERROR(SetTools(*tools, conversation));
  return conversation;
}

absl::StatusOr<Row> RowParser::ParsePair(const Json& row) const {
  const Json* prompt = Find(row, "prompt");
  const Json* completion = Find(row, "completion");
  if (!prompt) return Lacks(row, NameOf("prompt"));
  if (prompt->is_array() || completion->is_array() || Find(row, "tools")) {
    return ParseConversation(row, AsMessages(*prompt, "user"),
                             AsMessages(*completion, "assistant"));
  }
  PromptAndCompletion pair;
  ASSIGN_OR_RETURN(pair.prompt, ReadText(row, "prompt"));
  ASSIGN_OR_RETURN(pair.completion, ReadText(row, "completion"));
  return pair;
}

absl::StatusOr<std::string> RowParser::ReadText(const Json& row, const std::string& field) const {
  const Json& value = *Find(row, field);
  if (value.is_string()) return value.get<std::string>();
  return BadInput(Quote(NameOf(field)), " is ", Describe(value), ", but must be a string");
}

}  // namespace traind
