#include "worker/data/rows/row_advice.h"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <optional>
#include <span>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_join.h"
#include "common/status_macros.h"
#include "worker/data/rows/columns.h"
#include "worker/data/rows/values.h"
#include "worker/data/text_search.h"

namespace traind {
namespace {

constexpr std::pair<const char*, const char*> kMedia[] = {
    {"images", "images"},       {"image", "images"},
    {"pixel_values", "images"}, {"videos", "video"},
    {"video", "video"},         {"audios", "audio"},
    {"audio", "audio"},         {"pixel_values_videos", "video"},
    {"input_features", "audio"}};

// In the order in which they are preferred.
constexpr const char* kPromptNames[] = {"prompt",  "instruction", "question", "query",
                                        "problem", "input",       "inputs",   "user",
                                        "human",   "q",           "text"};
constexpr const char* kAnswerNames[] = {
    "completion", "output",   "response",  "answer", "solution",   "target",
    "targets",    "reply",    "assistant", "a",      "label_text", "label",
    "class",      "category", "sentiment", "intent", "summary",    "translation"};
constexpr const char* kInputNames[] = {"input", "context"};

using Name = std::optional<std::string>;

Name FirstOf(const Json& row, std::span<const char* const> names) {
  for (const char* name : names) {
    for (const auto& [key, value] : row.items()) {
      if (!value.is_null() && !value.is_structured() && absl::EqualsIgnoreCase(key, name))
        return key;
    }
  }
  return std::nullopt;
}

std::string Entry(std::string_view ours, const std::string& theirs) {
  return absl::StrCat(ours, ": ", YamlKey(theirs));
}

bool LooksLikeMessages(const Json& value) {
  return value.is_array() && !value.empty() &&
         (FindColumn(value[0], "role") || FindColumn(value[0], "from"));
}

// The two columns with the longest texts, in the row's order.
std::vector<std::string> LongestTexts(const Json& row) {
  std::vector<std::pair<std::string, size_t>> texts;
  for (const auto& [key, value] : row.items()) {
    if (!value.is_string() || absl::EqualsIgnoreCase(key, "id") || IsSystemName(key)) continue;
    texts.emplace_back(key, value.get_ref<const std::string&>().size());
    if (texts.size() <= 2) continue;
    texts.erase(std::ranges::min_element(texts, {}, [](const auto& text) { return text.second; }));
  }
  std::vector<std::string> names;
  for (const auto& [name, size] : texts) names.push_back(name);
  return names;
}

std::vector<std::string> GuessEntries(const Json& row) {
  for (const auto& [key, value] : row.items()) {
    if (LooksLikeMessages(value)) return {Entry("messages", key)};
  }
  const Name prompt = FirstOf(row, kPromptNames), answer = FirstOf(row, kAnswerNames);
  if (prompt && !answer && !SameName(*prompt, "text") && FindColumn(row, "text")) {
    return {Entry("prompt", *prompt), "completion: text"};
  }
  if (prompt && answer) {
    const Name input = FirstOf(row, kInputNames);
    std::vector<std::string> fields = {Entry("prompt", *prompt), Entry("completion", *answer)};
    if (input && input != prompt) {
      fields = {Entry("instruction", *prompt), Entry("input", *input), Entry("output", *answer)};
    }
    if (!IsBlank(FindColumn(row, "history"))) {
      fields.front() = Entry("instruction", *prompt);
      fields.back() = Entry("output", *answer);
    }
    // A text that lacks the prompt is no framed copy of the row, but what the prompt asks about.
    const std::string *text = FindText(row, "text"), *asked = FindText(row, *prompt);
    if (text && asked && !text->empty() && !Holds(*text, absl::StripAsciiWhitespace(*asked))) {
      fields.insert(fields.end() - 1, "context: text");
    }
    if (const Name system = FirstOf(row, kSystemNames)) fields.push_back(Entry("system", *system));
    return fields;
  }
  std::vector<std::string> texts = LongestTexts(row);
  if (texts.size() == 1 && !prompt && !answer) return {Entry("text", texts[0])};
  if (texts.size() < 2) return {"prompt: question", "completion: answer"};
  if (texts[0] == answer || texts[1] == prompt) std::swap(texts[0], texts[1]);
  return {Entry("prompt", texts[0]), Entry("completion", texts[1])};
}

// Some sets repeat the prompt within each answer, where mapping both would train it twice.
std::string FieldsForBetter(const Json& row, const std::string& better) {
  const Json& answer = *FindColumn(row, better);
  if (LooksLikeMessages(answer) && answer.size() > 1) return Entry("messages", better);
  // OpenAI's.
  if (FindColumn(row, "input.messages")) {
    return absl::StrCat("prompt: input.messages, ", Entry("completion", better),
                        IsFilled(FindColumn(row, "input.tools")) ? ", tools: input.tools" : "");
  }
  Name prompt = FirstOf(row, kPromptNames);
  for (const char* name : {"prompt", "conversations", "messages"}) {
    if (!prompt && !IsBlank(FindColumn(row, name))) prompt = name;
  }
  if (!prompt && answer.is_string()) return Entry("text", better);
  if (!prompt) return "prompt: PROMPT_COLUMN, " + Entry("completion", better);
  return absl::StrCat(Entry("prompt", *prompt), ", ", Entry("completion", better));
}

}  // namespace

std::string YamlKey(std::string_view name) {
  const bool plain =
      !name.empty() && name.size() < 100 && absl::ascii_isalpha(name[0]) &&
      std::ranges::all_of(name, [](char c) { return absl::ascii_isalnum(c) || c == '_'; });
  return plain ? std::string(name) : Quote(name);
}

std::string GuessFields(const Json& row) {
  return absl::StrCat("{", absl::StrJoin(GuessEntries(row), ", "), "}");
}

absl::Status RefusePreferencePair(const Json& row) {
  for (const auto& [better, worse] : kPairNames) {
    if (IsBlank(FindColumn(row, better)) || IsBlank(FindColumn(row, worse))) continue;
    const std::string problem =
        absl::StrCat("this is preference data (", better, " and ", worse,
                     "); set train.objective to dpo, or to ipo, simpo, orpo or kto");
    if (absl::EndsWith(better, "_ids")) return BadInput(problem);
    return BadInput(problem,
                    ". To learn only the better answers, name them in data.fields, as in {",
                    FieldsForBetter(row, better), "}");
  }
  return absl::OkStatus();
}

absl::Status RefuseUnprompted(const Json& row, const Json* label) {
  Json rest = Json::object();
  for (const auto& [key, value] : row.items()) {
    if (&value != label) rest[key] = value;
  }
  const std::string guess = GuessFields(rest);
  return BadInput(
      ListColumns(row), ", and a labelled answer needs messages, conversations, ",
      "instruction and output, prompt and completion, or prompt_ids and completion_ids; ",
      "map its own names in data.fields, such as ",
      guess.starts_with("{text") ? "{prompt: question, completion: answer}" : guess);
}

absl::Status RefuseMedia(const Json& row) {
  for (const auto& [name, what] : kMedia) {
    const Json* value = FindColumn(row, name);
    if (!IsFilled(value)) continue;
    return BadInput("the column ", Quote(name), " brings ", what, ", and only text can be ",
                    "trained; remove the row, or the column if the text stands without it");
  }
  return absl::OkStatus();
}

absl::Status RefuseWholeTable(const Json& row, bool has_format) {
  const auto is_column = [](const Json& value) {
    return value.is_object() ? value.contains("0")
                             : value.is_array() && !value.empty() && value[0].is_string();
  };
  // LIMA's chats are lists of texts.
  const bool is_chat = has_format && row.size() == 1 && row.front().is_array();
  const bool by_columns =
      !row.empty() && !is_chat && std::all_of(row.begin(), row.end(), is_column);
  if (by_columns || (!has_format && row.contains("columns") && row.contains("data"))) {
    return BadInput("this looks like a whole table, not a row; write an object for each row, as ",
                    "pandas' to_json(orient=\"records\", lines=True) does");
  }
  for (const char* name : {"data", "rows", "records", "examples", "items", "train"}) {
    const Json* list = has_format ? nullptr : FindField(row, name);
    if (!list || !list->is_array() || list->empty() || !list->front().is_object()) continue;
    if (LooksLikeMessages(*list)) continue;
    return BadInput("this looks like a whole dataset, with its rows under ", Quote(name),
                    "; take them out, as with `jq -c '.", name, "[]'`");
  }
  return absl::OkStatus();
}

absl::Status RefuseUnknownFormat(const Json& row) {
  if ((row.contains("role") && row.contains("content")) ||
      (row.contains("from") && row.contains("value"))) {
    return BadInput(ListColumns(row), ", so it is one message; write each conversation as a row, ",
                    "{\"messages\": [...]}");
  }
  if (FindColumn(row, "prompt_ids") && FindColumn(row, "completion_ids") &&
      FindColumn(row, "label")) {
    return BadInput("this is preference data (completion_ids with a label); set train.objective ",
                    "to kto");
  }
  if (FindColumn(row, "segments")) {
    return BadInput("Axolotl's segments are not supported; write the row as a prompt and its ",
                    "completion with data.template: none, or as input_ids with labels");
  }
  return BadInput(ListColumns(row), ", and needs messages, conversations, instruction and output, ",
                  "prompt and completion, text, or input_ids; map its own names in data.fields, ",
                  "such as ", GuessFields(row));
}

}  // namespace traind
