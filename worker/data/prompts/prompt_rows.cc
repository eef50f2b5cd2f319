#include "worker/data/prompts/prompt_rows.h"

#include <algorithm>

#include "common/status_macros.h"
#include "worker/data/rows/columns.h"
#include "worker/data/rows/preference_layout.h"

namespace traind {
namespace {

// The ids before the last trained stretch. A row with no untrained start is all prompt.
absl::StatusOr<std::vector<int32_t>> IdsBeforeAnswer(std::vector<Example> sequences) {
  if (sequences.size() > 1) {
    return BadInput("it packs ", sequences.size(), " sequences; write a row for each prompt");
  }
  std::vector<int32_t>&ids = sequences.front().ids, &labels = sequences.front().labels;
  if (ids.empty()) return BadInput("it has no ids; mend or remove the row");
  const auto last = std::find_if(labels.rbegin(), labels.rend(),
                                 [](int32_t label) { return label != kUntrained; });
  const auto before = std::find(last, labels.rend(), kUntrained);
  if (before != labels.rend()) ids.resize(labels.rend() - before);
  return std::move(ids);
}

}  // namespace

absl::StatusOr<PromptRows> PromptRows::Create(const PromptColumns& columns) {
  RowParser::Fields usual_fields;
  std::vector<std::string> names;
  for (const auto& [ours, theirs] : columns.fields) {
    const bool names_column = theirs != kIgnoredColumn && ours != "role" && ours != "content";
    if (!columns.fields_are_the_jobs || !names_column) {
      usual_fields[ours] = theirs;
    } else if (ours != "completion" && ours != "output" && ours != "reasoning" &&
               !IsAmong(ours, kPreferenceKeys)) {
      names.push_back(theirs);
    }
  }
  ASSIGN_OR_RETURN(RowParser named,
                   RowParser::Create(columns.fields, {.prompt_format = columns.prompt_format},
                                     ReadFor::kPrompt));
  std::optional<PromptFormat> format;
  if (columns.prompt_format) {
    ASSIGN_OR_RETURN(format, PromptFormat::Parse(*columns.prompt_format));
    names.insert(names.end(), format->columns().begin(), format->columns().end());
  }
  const bool names_prompt = !columns.fields_are_the_jobs && usual_fields.contains("prompt") &&
                            format && format->has_one_column();
  if (names_prompt && !SameName(usual_fields["prompt"], format->columns().front())) {
    usual_fields.try_emplace(format->columns().front(), kIgnoredColumn);
  }
  ASSIGN_OR_RETURN(RowParser usual, RowParser::Create(usual_fields, {}, ReadFor::kPrompt));
  PromptRows rows(std::move(named), std::move(usual));
  rows.format_ = std::move(format);
  rows.names_ = std::move(names);
  rows.names_prompt_ = names_prompt;
  return rows;
}

absl::StatusOr<Row> PromptRows::Parse(const Json& row) const {
  if (!names_prompt_) {
    absl::StatusOr<Row> read = named_.Parse(row);
    const auto is_there = [&](const std::string& name) { return FindColumn(row, name) != nullptr; };
    if (read.ok() || !row.is_object() || std::ranges::any_of(names_, is_there)) return read;
    std::vector<std::string> keys;
    for (const auto& [key, value] : row.items()) keys.push_back(key);
    if (!usual_.Recognizes(keys)) {
      if (!format_ || NeedsColumns()) return read;
      return BadInput(ListColumns(row), ", and not ", Quote(format_->columns().front()),
                      "; name the prompt's column in data.fields, as in {prompt: COLUMN}");
    }
  }
  ASSIGN_OR_RETURN(Row usual, usual_.Parse(row));
  if (!format_ || (usual.format != RowFormat::kPair && usual.format != RowFormat::kText))
    return usual;
  Conversation chat = AsConversation(std::move(usual.content));
  for (size_t i = 0; i < chat.messages.size(); ++i) {
    Json& message = chat.messages[i];
    if (message["role"] != "user") continue;
    message["content"] = InFormat(message["content"].get<std::string>());
    chat.written[i] = nullptr;
  }
  usual.content = std::move(chat);
  return usual;
}

absl::StatusOr<PromptRows::Prompt> PromptRows::Encode(const Json& json,
                                                      const PromptEncoder& encoder) const {
  ASSIGN_OR_RETURN(Row row, Parse(json));
  Prompt prompt{.use = std::move(row.use)};
  const bool is_chat = row.format == RowFormat::kMessages || row.format == RowFormat::kShareGpt;
  if (auto* sequences = std::get_if<std::vector<Example>>(&row.content)) {
    ASSIGN_OR_RETURN(prompt.ids, IdsBeforeAnswer(std::move(*sequences)));
  } else if ((is_chat || row.format == RowFormat::kAlpaca) && !encoder.text_model().chat_template) {
    return RefuseWithoutTemplate(is_chat ? "messages need" : "an instruction needs");
  } else {
    ASSIGN_OR_RETURN(prompt.ids, encoder.EncodeRow(AsConversation(std::move(row.content)), json));
  }
  RETURN_IF_ERROR(encoder.CheckFits(prompt.ids));
  return prompt;
}

}  // namespace traind
