#include "worker/data/rows/row.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_join.h"
#include "common/status_macros.h"
#include "worker/data/fingerprint.h"
#include "worker/data/rows/columns.h"
#include "worker/data/rows/last_answers.h"
#include "worker/data/rows/preference_layout.h"
#include "worker/data/rows/row_advice.h"
#include "worker/data/rows/row_formats.h"
#include "worker/data/rows/unread_columns.h"
#include "worker/data/rows/values.h"

namespace traind {
namespace {

using enum RowFormat;

// The keys of data.fields, with the format that each names.
constexpr std::pair<const char*, std::optional<RowFormat>> kFields[] = {
    {"input_ids", kIds},      {"messages", kMessages}, {"completion", kPair},
    {"text", kText},          {"prompt", kPair},       {"conversations", kShareGpt},
    {"instruction", kAlpaca}, {"output", kAlpaca},     {"input", {}},
    {"context", {}},          {"history", {}},         {"system", {}},
    {"reasoning", {}},        {"tools", {}},           {"chat_template_kwargs", {}},
    {"labels", {}},           {"loss_mask", {}},       {"role", {}},
    {"content", {}}};

// The columns that mark each format. Any second is the answer's.
std::vector<std::string> MarksOf(RowFormat format, const MappedRow& row) {
  switch (format) {
    case kIds:
      return {"input_ids"};
    case kMessages:
      return {"messages"};
    case kPair:
      return {"prompt", "completion"};
    case kText:
      return {"text"};
    case kShareGpt:
      return {"conversations"};
    case kAlpaca:
      break;
  }
  return {"instruction", row.Has("instances") && !row.IsMapped("output") ? "instances" : "output"};
}

constexpr RowFormat kFormats[] = {kIds, kMessages, kPair, kShareGpt, kAlpaca, kText};

bool HasColumnsOf(RowFormat format, const MappedRow& row, ReadFor purpose) {
  std::vector<std::string> marks = MarksOf(format, row);
  if (purpose == ReadFor::kPrompt) marks.resize(1);
  return std::ranges::all_of(
      marks, [&](const std::string& field) { return row.Locate(field) != nullptr; });
}

// A table gives every row every column, so a format whose cells are filled comes first.
std::optional<RowFormat> DetectFormat(const MappedRow& row, ReadFor purpose) {
  const auto is_filled = [&](const std::string& field) { return row.Has(field); };
  const auto is_there = [&](const std::string& field) { return row.Find(field) != nullptr; };
  for (const RowFormat format : kFormats) {
    if (format != kText && std::ranges::all_of(MarksOf(format, row), is_filled)) return format;
  }
  for (const RowFormat format : kFormats) {
    const std::vector<std::string> marks = MarksOf(format, row);
    if (purpose == ReadFor::kPrompt && is_filled(marks.front())) return format;
    if (std::ranges::all_of(marks, is_there) && std::ranges::any_of(marks, is_filled))
      return format;
  }
  // Nothing is whole. These give an empty row, or an error that names the gap.
  for (const RowFormat format : {kPair, kAlpaca}) {
    if (HasColumnsOf(format, row, purpose) && std::ranges::any_of(MarksOf(format, row), is_there))
      return format;
  }
  for (const RowFormat format : {kText, kPair, kAlpaca, kMessages, kShareGpt, kIds}) {
    if (HasColumnsOf(format, row, purpose)) return format;
  }
  return std::nullopt;
}

bool EndsWithAnswer(const Row::Content& content) {
  const auto* conversation = std::get_if<Conversation>(&content);
  return !conversation ||
         (!conversation->turns.empty() && conversation->turns.back() != Turn::kContext);
}

// A row's own system prompt wins. False for content that can have none.
bool AddSystemPrompt(const std::string& system, Row::Content& content) {
  if (std::holds_alternative<PromptAndCompletion>(content)) {
    content = AsConversation(std::move(content));
  }
  auto* chat = std::get_if<Conversation>(&content);
  if (chat != nullptr && !chat->HasRole("system")) chat->Prepend("system", system);
  return chat != nullptr;
}

// What a supervised row has that suggests the job lacks its train.objective.
void NotePreferences(const MappedRow& row, bool names_format, FieldUse& use) {
  using enum FieldUse::Label;
  use.has_pair = !names_format && !RefusePreferencePair(row.json()).ok();
  for (const char* name : {"label", "kto_tag"}) {
    if (!row.Has(name) || row.WasRead(row.Find(name))) continue;
    const std::optional<bool> verdict = AsVerdict(*row.Find(name));
    use.label = !verdict ? kOther : *verdict ? kGood : kBad;
  }
}

// The format that the keys of data.fields name, if any does.
absl::StatusOr<std::optional<RowFormat>> FormatNamedBy(const RowParser::Fields& fields) {
  std::vector<std::string_view> keys;
  std::optional<RowFormat> named;
  for (const auto& [key, format] : kFields) {
    keys.emplace_back(key);
    if (!format || !fields.contains(key)) continue;
    if (!named) named = format;
    if (format == named) continue;
    return BadInput("data.fields has the key ", Quote(key), " beside those of another format; ",
                    "prompt goes with completion, and instruction with output");
  }
  keys.insert(keys.end(), std::begin(kPreferenceKeys), std::end(kPreferenceKeys));
  for (const auto& [ours, theirs] : fields) {
    if (std::ranges::count(keys, ours) > 0) continue;
    return BadInput("data.fields has the key ", Quote(ours), "; its keys are ",
                    absl::StrJoin(keys, ", "), ", and its values are the file's own names, as in ",
                    "{prompt: text, completion: label}");
  }
  return named;
}

void AddText(std::string_view text, Fingerprint& fingerprint) {
  fingerprint.Add(absl::StripAsciiWhitespace(text));
}

void AddMessage(const Json& message, Fingerprint& fingerprint) {
  AddText(message.at("content").get_ref<const std::string&>(), fingerprint);
  const std::string reasoning = JsonFields(message).Text("reasoning_content", "");
  if (!reasoning.empty()) AddText(reasoning, fingerprint);
  if (const Json* calls = FindField(message, "tool_calls")) {
    for (const Json& call : *calls) fingerprint.Add(CompactJson(call.at("function")));
  }
}

uint64_t FingerprintOfWhole(const Row& row) {
  Fingerprint fingerprint;
  if (const auto* examples = std::get_if<std::vector<Example>>(&row.content)) {
    for (const Example& example : *examples) {
      const std::vector<int32_t>& ids = example.ids;
      fingerprint.Add({reinterpret_cast<const char*>(ids.data()), ids.size() * sizeof(int32_t)});
    }
  } else if (const auto* pair = std::get_if<PromptAndCompletion>(&row.content)) {
    AddText(pair->prompt, fingerprint);
    AddText(pair->completion, fingerprint);
  } else if (const auto* conversation = std::get_if<Conversation>(&row.content)) {
    for (const Json& message : conversation->messages) AddMessage(message, fingerprint);
  } else {
    AddText(std::get<PlainText>(row.content).text, fingerprint);
  }
  return fingerprint.value();
}

uint64_t FingerprintOfPrompt(const Row& row) {
  Fingerprint fingerprint;
  if (const auto* examples = std::get_if<std::vector<Example>>(&row.content)) {
    const Example& example = examples->front();
    const size_t length = example.ids.size() - example.CountTrained();
    fingerprint.Add({reinterpret_cast<const char*>(example.ids.data()), length * sizeof(int32_t)});
  } else if (const auto* pair = std::get_if<PromptAndCompletion>(&row.content)) {
    // What two texts have in common may end with an opening that their answers share.
    const size_t end =
        row.format == RowFormat::kText ? pair->prompt.rfind('\n') : std::string::npos;
    const std::string_view lines =
        absl::StripAsciiWhitespace(std::string_view(pair->prompt).substr(0, end));
    AddText(lines.empty() ? pair->prompt : lines, fingerprint);
  } else {
    const std::vector<Json>& messages = std::get<Conversation>(row.content).messages;
    for (size_t i = 0; i + 1 < messages.size(); ++i) AddMessage(messages[i], fingerprint);
  }
  return fingerprint.value();
}

}  // namespace

Conversation AsConversation(Row::Content content) {
  if (auto* chat = std::get_if<Conversation>(&content)) return std::move(*chat);
  Conversation chat;
  if (const auto* pair = std::get_if<PromptAndCompletion>(&content)) {
    chat.Add("user", pair->prompt, Turn::kContext);
    chat.Add("assistant", pair->completion, Turn::kAnswer);
  } else {
    chat.Add("user", std::get<PlainText>(content).text, Turn::kContext);
  }
  return chat;
}

absl::StatusOr<RowParser> RowParser::Create(const Fields& fields, const DataOptions& options,
                                            ReadFor purpose) {
  RowParser parser;
  parser.kind_ = options.row_kind;
  parser.purpose_ = options.row_kind == RowKind::kAnswer ? purpose : ReadFor::kPreference;
  MessageReader::Options& messages = parser.message_options_;
  for (const auto& [ours, theirs] : fields) {
    if (theirs == kIgnoredColumn) {
      messages.ignored.push_back(ours);
      continue;
    }
    parser.fields_[ours] = theirs;
    if (ours == "role") messages.role = theirs;
    if (ours == "content") messages.content = theirs;
  }
  messages.trains_context = options.train_on == TrainOn::kEverything;
  if (purpose != ReadFor::kPrompt) RETURN_IF_ERROR(CheckKeysSuit(parser.kind_, parser.fields_));
  ASSIGN_OR_RETURN(parser.named_, FormatNamedBy(parser.fields_));
  parser.system_ = options.system;
  if (!options.prompt_format) return parser;
  ASSIGN_OR_RETURN(parser.prompt_format_, PromptFormat::Parse(*options.prompt_format));
  if (!parser.named_ || parser.named_ == kPair || parser.named_ == kAlpaca) return parser;
  return BadInput("data.prompt_format builds the prompt for an answer, so data.fields must name ",
                  "that answer's column as the completion, and no other format");
}

absl::StatusOr<Row> RowParser::Parse(const Json& json) const {
  if (!json.is_object()) return BadInput("expected a JSON object, not ", Describe(json));
  std::vector<std::string> ignored;
  for (const auto& [key, value] : json.get_ref<const Json::object_t&>()) {
    if (IsIgnored(key)) ignored.push_back(key);
  }
  Json rest = ignored.empty() ? Json() : json;
  MessageReader::Options message_options = message_options_;
  for (const std::string& key : ignored) {
    rest.erase(key);
    // To ignore a row's weight is not to ignore those of its messages.
    std::erase_if(message_options.ignored, [&](const auto& name) { return SameName(key, name); });
  }
  const Json& kept = ignored.empty() ? json : rest;
  MessageReader messages(std::move(message_options));
  FieldUse use{.unread = std::move(ignored)};
  ASSIGN_OR_RETURN(Row read, purpose_ == ReadFor::kPreference
                                 ? ReadPreference(kept, messages, std::move(use))
                                 : ReadSupervised(kept, messages, std::move(use)));
  // A pair of plain texts has no turns either.
  if (system_ && read.format != kText && AddSystemPrompt(*system_, read.content)) {
    if (read.rejected) AddSystemPrompt(*system_, *read.rejected);
    read.use.applied.emplace_back(kSystemSetting);
  }
  return read;
}

uint64_t RowParser::FingerprintOf(const Json& json, const Row& row) const {
  const auto of = kind_ == RowKind::kAnswer ? FingerprintOfWhole : FingerprintOfPrompt;
  if (!system_ && !prompt_format_) return of(row);
  RowParser bare = *this;
  bare.system_.reset();
  if (prompt_format_) bare.prompt_format_ = prompt_format_->ColumnsAlone();
  const absl::StatusOr<Row> unworded = bare.Parse(json);
  return of(unworded.ok() ? *unworded : row);
}

absl::StatusOr<Row> RowParser::ReadSupervised(const Json& json, MessageReader& messages,
                                              FieldUse use) const {
  MappedRow row(json, fields_);
  ASSIGN_OR_RETURN(Row read, Read(row, FormatOf(row), messages));
  read.use = std::move(use);
  RETURN_IF_ERROR(Account(row, messages, read));
  if (read.format != kText && !read.use.unread.empty()) {
    NotePreferences(row, named_ || prompt_format_, read.use);
  }
  return read;
}

absl::StatusOr<Row> RowParser::ReadPreference(const Json& json, MessageReader& messages,
                                              FieldUse use) const {
  ASSIGN_OR_RETURN(const PreferenceLayout layout,
                   LayOutPreference(MappedRow(json, fields_), kind_, prompt_format_.has_value(),
                                    message_options_));
  MappedRow row(json, layout.fields);
  const std::optional<RowFormat> format = layout.format ? layout.format : FormatOf(row);
  if (!layout.format && (!format || format == kIds || format == kText)) {
    return RefuseUnprompted(json, layout.label);
  }
  ASSIGN_OR_RETURN(Row read, Read(row, format, messages));
  read.use = std::move(use);
  read.desirable = layout.desirable;
  row.MarkRead(layout.rejected ? FindColumn(json, *layout.rejected) : layout.label);
  if (layout.rejected) {
    Fields fields = layout.fields;
    fields[layout.answer_key] = *layout.rejected;
    MappedRow other(json, fields);
    absl::StatusOr<Row> worse = Read(other, format, messages);
    const std::string name = Quote(*layout.rejected);
    if (!worse.ok()) {
      return absl::StrContains(worse.status().message(), name) ? worse.status()
                                                               : At(name, worse.status());
    }
    read.rejected = std::move(worse->content);
  }
  RETURN_IF_ERROR(Account(row, messages, read));
  RETURN_IF_ERROR(ReduceToLastAnswers(read));
  return read;
}

bool RowParser::IsIgnored(std::string_view key) const {
  return std::ranges::any_of(message_options_.ignored,
                             [&](const std::string& name) { return SameName(key, name); });
}

std::optional<RowFormat> RowParser::FormatOf(const MappedRow& row) const {
  if (named_) return named_;
  if (!prompt_format_) return DetectFormat(row, purpose_);
  return row.Locate("output") && !row.Locate("completion") ? kAlpaca : kPair;
}

absl::StatusOr<Row> RowParser::Read(MappedRow& row, std::optional<RowFormat> format,
                                    MessageReader& messages) const {
  const Json& json = row.json();
  const bool has_answers = purpose_ == ReadFor::kTraining && format != kIds && format != kText;
  if (format != kText || purpose_ == ReadFor::kPreference) RETURN_IF_ERROR(RefuseMedia(json));
  absl::StatusOr<Row::Content> content =
      format ? ReadAs(*format, row, messages, prompt_format_ ? &*prompt_format_ : nullptr, purpose_)
             : RefuseUnknownFormat(json);
  // A row that is whole without its better and worse answers is trained, and those are extra
  // columns.
  const bool names_answer = named_ && (named_ != kPair || row.IsMapped("completion"));
  if (has_answers && !names_answer && !(content.ok() && EndsWithAnswer(*content))) {
    RETURN_IF_ERROR(RefusePreferencePair(json));
  }
  // A table's columns would pass for a prompt and an answer that are objects.
  if (!content.ok() || format == kPair || format == kAlpaca) {
    RETURN_IF_ERROR(RefuseWholeTable(json, format.has_value()));
  }
  RETURN_IF_ERROR(content.status());
  const auto* chat = std::get_if<Conversation>(&*content);
  if (chat && !chat->HasRole("user")) {
    return BadInput("the chat has no user's message, so nothing prompts its answer; add one, or ",
                    "name the prompt's column in data.fields, or train the answer as text");
  }
  return Row{.format = *format, .content = *std::move(content)};
}

absl::Status RowParser::Account(const MappedRow& row, const MessageReader& messages,
                                Row& read) const {
  auto& [unread, left_to_template, template_args, applied, has_blank_text, has_pair, label] =
      read.use;
  const auto* plain = std::get_if<PlainText>(&read.content);
  has_blank_text = plain && absl::StripAsciiWhitespace(plain->text).empty();
  const RowSettings settings{.names_format = named_ || prompt_format_,
                             .builds_prompt = prompt_format_.has_value(),
                             .trains_context = message_options_.trains_context,
                             .purpose = purpose_};
  for (MappedRow::Column& column : row.Unread()) {
    if (!IsIgnored(KeyOf(column.name))) {
      RETURN_IF_ERROR(RefuseIfMeant(column, row.json(), read, settings));
    }
    unread.push_back(std::move(column.name));
  }
  const std::string list = row.NameOf(read.format == kShareGpt ? "conversations" : "messages");
  for (const std::string& key : messages.other_keys()) {
    (IsIgnored(key) ? unread : left_to_template).push_back(absl::StrCat(list, "[].", key));
  }
  if (auto* chat = std::get_if<Conversation>(&read.content)) {
    const Json given = chat->template_args;
    for (const auto& [key, value] : given.items()) {
      const bool is_column = row.Has(key) && row.WasRead(row.Find(key));
      std::string name =
          is_column ? key : absl::StrCat(row.NameOf("chat_template_kwargs"), ".", key);
      if (IsIgnored(key)) {
        chat->template_args.erase(key);
        unread.push_back(std::move(name));
      } else if (IsFilled(&value)) {
        template_args.emplace_back(std::move(name), !IsSetting(value));
      }
    }
  }
  for (const auto& [ours, theirs] : fields_) {
    const Json* column = row.Locate(ours);
    if ((column && row.WasRead(column)) || messages.renamed().contains(ours)) {
      applied.push_back(ours);
    }
  }
  for (const std::string& name : message_options_.ignored) {
    const auto is_it = [&](const std::string& path) { return SameName(KeyOf(path), name); };
    if (std::ranges::any_of(unread, is_it)) applied.push_back(name);
  }
  return absl::OkStatus();
}

bool RowParser::Recognizes(const std::vector<std::string>& columns) const {
  Json header = Json::object();
  auto& cells = header.get_ref<Json::object_t&>();
  for (const std::string& column : columns) cells.emplace_back(column, "filled");
  const MappedRow row(header, fields_);
  if (purpose_ != ReadFor::kPrompt && HasPreferenceColumns(row)) return true;
  if (prompt_format_) {
    return prompt_format_->HasColumnsIn(row) &&
           (purpose_ == ReadFor::kPrompt || row.Has("completion") || row.Has("output"));
  }
  return named_ ? HasColumnsOf(*named_, row, purpose_) : DetectFormat(row, purpose_).has_value();
}

}  // namespace traind
