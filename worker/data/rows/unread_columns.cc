#include "worker/data/rows/unread_columns.h"

#include <algorithm>
#include <array>
#include <span>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "common/status_macros.h"
#include "worker/data/rows/columns.h"
#include "worker/data/rows/message_masks.h"
#include "worker/data/rows/row_advice.h"
#include "worker/data/rows/values.h"
#include "worker/data/text_search.h"

namespace traind {
namespace {

using Names = std::span<const std::string_view>;

constexpr std::string_view kWeights[] = {"weights",        "sample_weight", "example_weight",
                                         "loss_weights",   "token_weights", "shift_labels",
                                         "roles_to_train", "train_on_what"};
// What the model is meant to see beside a prompt.
constexpr std::string_view kContexts[] = {
    "instruction", "instructions", "input",        "inputs",
    "context",     "contexts",     "passage",      "passages",
    "document",    "documents",    "choices",      "options",
    "sql_context", "history",      "chat_history", "conversation_history",
    "tools",       "functions"};
// OLMo's, Cohere's and Gemma's keys for part of an answer.
constexpr std::string_view kAnswerParts[] = {"function_calls", "tool_plan", "tool_responses"};
constexpr std::string_view kReasonings[] = {
    "reasoning", "reasoning_content", "thinking", "chain_of_thought", "cot", "complex_cot"};
constexpr std::string_view kPrompts[] = {"messages", "conversations", "conversation", "prompt",
                                         "question", "query",         "problem",      "text"};
constexpr std::string_view kAnswers[] = {"completion", "output", "response", "answer", "answers",
                                         "solution",   "target", "targets",  "reply",  "chosen"};
// Beside a text, these are what a classifier or a summariser is meant to learn.
constexpr std::string_view kLabels[] = {"label",  "labels",   "label_text",
                                        "class",  "category", "sentiment",
                                        "intent", "summary",  "translation"};
// So that a huge column costs a bounded number of searches.
constexpr int kMaxTextsCompared = 4000;

bool IsContext(std::string_view key) { return IsAmong(key, kContexts) || IsSystemName(key); }

void CollectTexts(const Json& value, std::vector<std::string>& texts) {
  if (value.is_string()) texts.push_back(WithoutSpace(value.get_ref<const std::string&>()));
  if (value.is_number()) texts.push_back(CompactJson(value));
  if (!value.is_structured()) return;
  for (const auto& [key, item] : value.items()) {
    if (key != "role" && key != "from" && !IsMaskKey(key)) CollectTexts(item, texts);
  }
}

// What a chat says, without white space.
struct ChatText {
  explicit ChatText(const Row::Content& content) {
    if (const auto* pair = std::get_if<PromptAndCompletion>(&content)) {
      Add("user", pair->prompt);
      Add("assistant", pair->completion);
      return;
    }
    const auto& chat = std::get<Conversation>(content);
    AddTexts(chat.tools);
    for (const Json& message : chat.messages) {
      Add(message["role"].get<std::string>(), message["content"].get_ref<const std::string&>());
      for (const char* key : {"reasoning_content", "tool_calls"}) {
        if (const Json* other = FindField(message, key)) AddTexts(*other);
      }
    }
  }

  void AddTexts(const Json& value) {
    std::vector<std::string> texts;
    CollectTexts(value, texts);
    for (const std::string& text : texts) all += text;
  }

  void Add(std::string_view role, std::string_view text) {
    text = absl::StripAsciiWhitespace(text);
    if (role == "user") prompt_start = WithoutSpace(text.substr(0, text.find('\n')));
    if (role == "assistant") answer = WithoutSpace(text);
    answer_at = role == "assistant" ? all.size() : std::string::npos;
    all += WithoutSpace(text);
  }

  // What only the last answer says is no context for it.
  bool Covers(const Json& value, bool is_context) const {
    std::vector<std::string> texts;
    const absl::StatusOr<Json> list = ReadList(value, "");
    CollectTexts(list.ok() ? *list : value, texts);
    const auto said = std::string_view(all).substr(0, is_context ? answer_at : all.size());
    return std::ssize(texts) <= kMaxTextsCompared &&
           std::ranges::all_of(texts, [&](const auto& text) { return Holds(said, text); });
  }

  // As where a script has put the row through a template, and kept its columns.
  bool IsFramedIn(const Json& value) const {
    if (!value.is_string() || prompt_start.empty()) return false;
    const std::string text = WithoutSpace(value.get_ref<const std::string&>());
    return Holds(text, prompt_start) && Holds(text, answer);
  }

  std::string all;
  // Of the last exchange. Frames put a heading between an instruction and its input.
  std::string prompt_start;
  std::string answer;
  size_t answer_at = std::string::npos;
};

absl::Status Refuse(const MappedRow::Column& column, std::string_view why) {
  return BadInput("the column ", Quote(column.name), " ", why, "; to train without it, add {",
                  YamlKey(KeyOf(column.name)), ": none} to data.fields");
}

bool IsAllOnes(const Json& value) {
  const absl::StatusOr<Json> list = ReadList(value, "");
  if (!list.ok()) return AsFlag(value) == true;
  return std::all_of(list->begin(), list->end(),
                     [](const Json& item) { return AsFlag(item) == true; });
}

absl::Status RefuseIfMask(const MappedRow::Column& column, RowFormat format) {
  const std::string_view key = KeyOf(column.name);
  const bool is_labels = SameName(key, "labels") && column.value->is_array() &&
                         std::count(column.value->begin(), column.value->end(), kUntrained) > 0;
  const bool is_mask = is_labels || IsMaskKey(key) || IsAmong(key, kWeights) ||
                       absl::EndsWithIgnoreCase(key, "_mask") ||
                       absl::EndsWithIgnoreCase(key, "_masks");
  // What a tokenizer adds on request, and no trainer's loss reads.
  if (!is_mask || SameName(key, "special_tokens_mask")) return absl::OkStatus();
  if (SameName(key, "masked") ? AsFlag(*column.value) == false : IsAllOnes(*column.value)) {
    return absl::OkStatus();
  }
  return Refuse(column, format == RowFormat::kIds
                            ? "is a weight or a mask that is not supported: give a loss_mask of 0 "
                              "and 1, or unshifted labels with -100"
                            : "is a weight or a mask that is not supported: every row weighs the "
                              "same, and an answer with \"weight\": 0 is not trained");
}

// KTO's mark. A number under "label" is usually a class.
bool MarksBadAnswer(const MappedRow::Column& column) {
  if (SameName(column.name, "kto_tag")) return AsFlag(*column.value) == false;
  return SameName(column.name, "label") &&
         (*column.value == false ||
          absl::EqualsIgnoreCase(CompactJson(*column.value), R"("false")"));
}

absl::Status RefuseBesideChat(const MappedRow::Column& column, const Row& row,
                              const RowSettings& settings) {
  if (settings.purpose == ReadFor::kTraining && MarksBadAnswer(column)) {
    return BadInput(
        "the column ", Quote(column.name),
        " is false, which marks a bad answer in preference data: set train.objective to kto, or "
        "data.on_error to skip to train on the good ones; to learn the bad ones too, add {",
        YamlKey(KeyOf(column.name)), ": none} to data.fields");
  }
  const std::string_view key = KeyOf(column.name);
  const std::string name = YamlKey(column.name);
  const auto* chat = std::get_if<Conversation>(&row.content);
  const bool is_exchange = row.format == RowFormat::kPair || row.format == RowFormat::kAlpaca;
  std::string why;
  // Beside named columns, a text may be the passage that they ask about.
  const bool is_prompt =
      settings.names_format ? SameName(column.name, "text") : IsAmong(key, kPrompts);
  if (is_prompt || IsContext(key)) {
    if (settings.builds_prompt) return absl::OkStatus();
    // An object under such a name holds settings, as of the model that wrote the row.
    if (SameName(key, "options") && column.value->is_object()) return absl::OkStatus();
    why = absl::StrCat("would not reach the model: ",
                       is_exchange ? absl::StrCat("name it in data.fields, as in {context: ", name,
                                                  "}, or in data.prompt_format")
                                   : "move it into a message");
  } else if (IsAmong(key, kReasonings) && !IsSetting(*column.value)) {
    why = is_exchange
              ? absl::StrCat("would not be trained unless data.fields has {reasoning: ", name, "}")
              : "would not be trained: move it into its answer as reasoning_content";
  } else if (IsAmong(key, kAnswers) && chat && !is_exchange && !chat->turns.empty() &&
             chat->turns.back() == Turn::kContext) {
    return Refuse(column, absl::StrCat("would not be trained unless data.fields names the messages "
                                       "as the prompt, and has {completion: ",
                                       name, "}"));
  } else {
    return absl::OkStatus();
  }
  const ChatText said(row.content);
  const bool is_copy =
      said.Covers(*column.value, IsContext(key)) || (is_prompt && said.IsFramedIn(*column.value));
  return is_copy ? absl::OkStatus() : Refuse(column, why);
}

// Two texts may start alike by chance, while their real prompt is in a column of an unusual name.
absl::Status RefuseBesideTexts(const MappedRow::Column& column, const PlainText& chosen) {
  const auto* text = column.value->get_ptr<const std::string*>();
  const bool is_prose = text && absl::StrContains(absl::StripAsciiWhitespace(*text), ' ');
  if (!is_prose && !IsContext(KeyOf(column.name))) return absl::OkStatus();
  if (text && Holds(chosen.text, absl::StripAsciiWhitespace(*text))) return absl::OkStatus();
  return Refuse(column,
                absl::StrCat("would not reach the model, since the pair has no prompt: name "
                             "that in data.fields, as in {prompt: ",
                             IsSystemName(column.name) ? "COLUMN" : YamlKey(column.name), "}"));
}

}  // namespace

std::string_view KeyOf(std::string_view path) { return path.substr(path.rfind('.') + 1); }

absl::Status RefuseIfMeant(const MappedRow::Column& column, const Json& json, const Row& row,
                           const RowSettings& settings) {
  const std::string_view key = KeyOf(column.name);
  const bool shapes_prompt =
      IsContext(key) || IsAmong(key, kPrompts) || SameName(key, "chat_template");
  if (settings.purpose == ReadFor::kPrompt && !shapes_prompt) return absl::OkStatus();
  if (SameName(key, "train_on_inputs") || SameName(key, "train_on_input")) {
    const bool is_text = row.format == RowFormat::kText;
    if (AsFlag(*column.value) == (is_text || settings.trains_context)) return absl::OkStatus();
    return Refuse(column, is_text ? "cannot be followed, since a text is trained whole"
                                  : "disagrees with data.train_on: set that to all for true, or "
                                    "to answers for false");
  }
  RETURN_IF_ERROR(RefuseIfMask(column, row.format));
  if (row.format == RowFormat::kIds) return absl::OkStatus();
  if (row.format != RowFormat::kText) {
    if (SameName(key, "chat_template")) {
      return Refuse(column, "is not read, since data.template gives all rows one template");
    }
    return RefuseBesideChat(column, row, settings);
  }
  if (settings.purpose == ReadFor::kPreference) {
    return RefuseBesideTexts(column, std::get<PlainText>(row.content));
  }
  if (settings.names_format) return absl::OkStatus();
  if (IsSystemName(key)) {
    return Refuse(column,
                  "would not reach the model beside a plain text: move it into the text, or name "
                  "a prompt and its completion in data.fields");
  }
  const auto has_key = [&](Names names) { return IsAmong(key, names); };
  if (std::ranges::none_of(std::array<Names, 4>{kContexts, kPrompts, kAnswers, kLabels}, has_key)) {
    return absl::OkStatus();
  }
  return BadInput("it has ", Quote(column.name), " beside its text; say in data.fields what to ",
                  "train: such as ", GuessFields(json), ", or {text: text} for the text alone");
}

bool IsPartOfChat(std::string_view key) { return IsContext(key) || IsAmong(key, kAnswerParts); }

}  // namespace traind
