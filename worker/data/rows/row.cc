#include "worker/data/rows/row.h"

#include <algorithm>
#include <array>

#include "absl/strings/ascii.h"
#include "absl/strings/str_join.h"
#include "common/status_macros.h"
#include "worker/data/fingerprint.h"
#include "worker/data/rows/columns.h"
#include "worker/data/rows/row_advice.h"
#include "worker/data/rows/row_formats.h"

namespace traind {
namespace {

using enum RowFormat;

// The keys of data.fields, with the format that each names.
constexpr std::pair<const char*, std::optional<RowFormat>> kFields[] = {
    {"input_ids", kIds},      {"messages", kMessages},  {"completion", kPair},
    {"text", kText},          {"prompt", kPair},        {"conversations", kShareGpt},
    {"instruction", kAlpaca}, {"input", kAlpaca},       {"output", kAlpaca},
    {"history", kAlpaca},     {"system", std::nullopt}, {"tools", std::nullopt},
    {"labels", std::nullopt}, {"role", std::nullopt},   {"content", std::nullopt}};

// The columns that mark each format.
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

constexpr RowFormat kFormats[] = {kIds, kMessages, kPair, kText, kShareGpt, kAlpaca};

bool HasColumnsOf(RowFormat format, const MappedRow& row) {
  return std::ranges::all_of(MarksOf(format, row), [&](const std::string& field) {
    return FindColumn(row.json(), row.NameOf(field)) != nullptr;
  });
}

// A table gives every row every column, so a format whose cells are filled comes first.
std::optional<RowFormat> DetectFormat(const MappedRow& row) {
  for (const RowFormat format : kFormats) {
    const std::vector<std::string> marks = MarksOf(format, row);
    const auto is_filled = [&](const std::string& field) { return row.Has(field); };
    const auto is_there = [&](const std::string& field) { return row.Find(field) != nullptr; };
    if (std::ranges::all_of(marks, is_there) && std::ranges::any_of(marks, is_filled))
      return format;
  }
  // Nothing is whole. These give an empty row, or an error that names the gap.
  for (const RowFormat format : {kPair, kAlpaca}) {
    if (HasColumnsOf(format, row) && row.Find(MarksOf(format, row)[0])) return format;
  }
  for (const RowFormat format : {kText, kPair, kAlpaca, kMessages, kShareGpt, kIds}) {
    if (HasColumnsOf(format, row)) return format;
  }
  return std::nullopt;
}

bool EndsWithAnswer(const Row::Content& content) {
  const auto* conversation = std::get_if<Conversation>(&content);
  return !conversation ||
         (!conversation->turns.empty() && conversation->turns.back() != Turn::kContext);
}

// A row that is whole without its better and worse answers is trained, and those are extra columns.
absl::Status RefusePreferences(const Json& row, const absl::StatusOr<Row::Content>& content) {
  if (!content.ok() || !EndsWithAnswer(*content)) return RefusePreferencePair(row);
  return RefuseBadExample(row);
}

Notes NoteUnusedColumns(RowFormat format, bool is_named, const MappedRow& row) {
  if (format == kText && !is_named && (HasColumnsOf(kAlpaca, row) || row.Has("conversations")) &&
      (row.Has("instruction") || row.Has("conversations"))) {
    return {Note::kReadAsText};
  }
  if ((format == kMessages || format == kPair) && !row.IsMapped("system") && row.Has("system")) {
    return {Note::kSystemUnused};
  }
  return {};
}

// TRL's masks of token ids.
bool MasksIds(const MappedRow& row) {
  return !row.Has("labels") &&
         std::ranges::any_of(std::array{"completion_mask", "assistant_masks"}, [&](auto name) {
           if (!row.Has(name)) return false;
           const absl::StatusOr<Json> mask = ReadList(*row.Find(name), name);
           return mask.ok() && std::count(mask->begin(), mask->end(), 0) > 0;
         });
}

// The marks by which Axolotl, ms-swift and torchtune leave an answer, or a part of one, untrained.
bool MasksAnAnswer(const Conversation& conversation) {
  for (size_t i = 0; i < conversation.messages.size(); ++i) {
    if (conversation.turns[i] != Turn::kAnswer) continue;
    const Json& message = conversation.messages[i];
    const auto is = [&](const char* key, bool value) {
      const Json* mark = FindField(message, key);
      return mark && *mark == value;
    };
    if (is("train", false) || is("training", false) || is("loss", false) || is("masked", true) ||
        message.contains("train_detail")) {
      return true;
    }
  }
  return false;
}

// As json.dumps or Python prints them.
bool SpellsMessages(const Json* value) {
  if (value == nullptr || !value->is_string()) return false;
  const std::string_view text = value->get_ref<const std::string&>();
  if (!text.starts_with("[{") || !text.ends_with("}]")) return false;
  return text.substr(3).starts_with("role") || text.substr(3).starts_with("content");
}

Notes NoteLikelyMistakes(RowFormat format, const MappedRow& row, const Row::Content& content) {
  Notes notes;
  const auto* conversation = std::get_if<Conversation>(&content);
  if (conversation ? MasksAnAnswer(*conversation) : format == kIds && MasksIds(row)) {
    notes.insert(Note::kMaskUnused);
  }
  if (const std::string name = row.NameOf("tools");
      name != "tools" && !FindColumn(row.json(), name)) {
    notes.insert(Note::kToolsAbsent);
  }
  if (format == kPair && SpellsMessages(row.Find("prompt"))) notes.insert(Note::kMessagesAsText);
  return notes;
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

}  // namespace

uint64_t FingerprintOf(const Row& row) {
  Fingerprint fingerprint;
  if (const auto* example = std::get_if<Example>(&row.content)) {
    fingerprint.Add({reinterpret_cast<const char*>(example->ids.data()),
                     example->ids.size() * sizeof(int32_t)});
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

absl::StatusOr<RowParser> RowParser::Create(Fields fields) {
  std::vector<std::string_view> keys;
  std::optional<RowFormat> named;
  for (const auto& [key, format] : kFields) {
    keys.emplace_back(key);
    if (!format || !fields.contains(key)) continue;
    if (!named) named = format;
    if (format == named || (format != kAlpaca && format != kShareGpt)) continue;
    return BadInput("data.fields has the key ", Quote(key), " beside those of another format; ",
                    "instruction, input, output and history go together");
  }
  for (const auto& [ours, theirs] : fields) {
    if (std::ranges::count(keys, ours) > 0) continue;
    return BadInput("data.fields has the key ", Quote(ours), "; its keys are ",
                    absl::StrJoin(keys, ", "), ", and its values are the file's own names");
  }
  return RowParser(std::move(fields), named);
}

absl::StatusOr<Row> RowParser::Parse(const Json& json) const {
  if (!json.is_object()) return BadInput("expected a JSON object, not ", Describe(json));
  const MappedRow row(json, fields_);
  const std::optional<RowFormat> format = named_ ? named_ : DetectFormat(row);
  const bool has_answers = format != kIds && format != kText;
  if (has_answers) RETURN_IF_ERROR(RefuseMedia(json));
  absl::StatusOr<Row::Content> content = format ? ReadAs(*format, row) : RefuseUnknownFormat(json);
  if (has_answers && !named_) RETURN_IF_ERROR(RefusePreferences(json, content));
  if (!content.ok()) RETURN_IF_ERROR(RefuseWholeTable(json, format.has_value()));
  RETURN_IF_ERROR(content.status());
  Notes notes = NoteUnusedColumns(*format, named_.has_value(), row);
  notes.merge(NoteLikelyMistakes(*format, row, *content));
  return Row{*format, *std::move(content), std::move(notes)};
}

bool RowParser::Recognizes(const std::vector<std::string>& columns) const {
  Json header = Json::object();
  auto& cells = header.get_ref<Json::object_t&>();
  for (const std::string& column : columns) cells.emplace_back(column, "filled");
  const MappedRow row(header, fields_);
  return named_ ? HasColumnsOf(*named_, row) : DetectFormat(row).has_value();
}

}  // namespace traind
