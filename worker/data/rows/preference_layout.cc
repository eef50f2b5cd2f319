#include "worker/data/rows/preference_layout.h"

#include <algorithm>
#include <array>
#include <span>

#include "common/status_macros.h"
#include "worker/data/report/setting_fault.h"
#include "worker/data/rows/columns.h"
#include "worker/data/rows/row_advice.h"
#include "worker/data/rows/values.h"

namespace traind {
namespace {

// Of the better answer and the worse.
using AnswerFields = std::array<std::string, 2>;

constexpr std::string_view kPairKeys[] = {"chosen", "rejected", "chosen_ids", "rejected_ids"};
constexpr std::string_view kLabelledKeys[] = {"label", "completion", "output", "completion_ids"};
constexpr std::string_view kUnpromptedKeys[] = {"text", "input_ids", "labels", "loss_mask"};
// In the order in which they are preferred. OpenAI's is the second, and Orca's the question.
constexpr const char* kPromptFields[] = {"prompt",   "input.messages", "conversations",
                                         "messages", "instruction",    "question",
                                         "query",    "input"};

bool MapsAny(const MappedRow& row, std::span<const std::string_view> keys) {
  return std::ranges::any_of(keys, [&](auto key) { return row.IsMapped(std::string(key)); });
}

// Those that data.fields names, or else the first that are both filled. Unless `must_be_whole`, one
// that is there will do, for an error that names the gap.
std::optional<AnswerFields> FindAnswers(const MappedRow& row, bool must_be_whole) {
  for (const auto& [better, worse] : kPairNames) {
    if (row.IsMapped(better) || row.IsMapped(worse)) return AnswerFields{better, worse};
  }
  for (const auto& [better, worse] : kPairNames) {
    if (row.Has(better) && row.Has(worse)) return AnswerFields{better, worse};
  }
  // LLaMA-Factory's first form.
  const Json* both = row.Find("output");
  if (both && both->is_array() && both->size() == 2 && both->front().is_string()) {
    return AnswerFields{"output.0", "output.1"};
  }
  if (must_be_whole) return std::nullopt;
  for (const auto& [better, worse] : kPairNames) {
    if (row.Locate(better) || row.Locate(worse)) return AnswerFields{better, worse};
  }
  return std::nullopt;
}

std::optional<std::string> FindLabel(const MappedRow& row) {
  if (row.IsMapped("label")) return "label";
  if (row.Has("kto_tag") || (row.Locate("kto_tag") && !row.Has("label"))) return "kto_tag";
  return row.Locate("label") ? std::optional<std::string>("label") : std::nullopt;
}

absl::Status CheckAnswerIsGiven(const MappedRow& row, const std::string& field) {
  if (row.IsMapped(field) && !row.Locate(field)) return row.Lacks(field);
  const Json* value = row.Locate(field);
  if (value == nullptr) {
    return BadInput(Quote(field), " is missing; ", ListColumns(row.json()), "; name the two ",
                    "answers' columns in data.fields, as in {chosen: BETTER, rejected: WORSE}");
  }
  if (!IsBlank(value) && !(value->is_array() && value->empty())) return absl::OkStatus();
  return BadInput(Quote(row.NameOf(field)), " is blank, and a pair needs two answers; fill it in, ",
                  "or remove the row");
}

// Whether an answer starts with its own prompt, which TRL calls implicit.
bool IsWholeChat(const Json& answer, const MessageReader::Options& options) {
  const absl::StatusOr<Json> list = ReadList(answer, "");
  Conversation start;
  return list.ok() && list->size() > 1 &&
         MessageReader(options).Add(Json::array({list->front()}), Turn::kAnswer, start).ok() &&
         !start.HasRole("assistant");
}

// Beside whole chats, only `prompt` adds to them. Any other column must merely repeat them.
absl::StatusOr<std::optional<std::string>> FindPrompt(const MappedRow& row, bool has_whole_chats) {
  const auto fields = std::span(kPromptFields);
  // A mapped `input` is the one that goes with an instruction.
  auto found = std::ranges::find_if(
      fields, [&](const std::string& field) { return field != "input" && row.IsMapped(field); });
  if (found != fields.end() && !row.Locate(*found)) return row.Lacks(*found);
  if (found == fields.end()) {
    found = std::ranges::find_if(fields, [&](auto field) { return IsFilled(row.Find(field)); });
    if (has_whole_chats && found != fields.begin()) return std::nullopt;
  }
  if (found == fields.end()) {
    found = std::ranges::find_if(fields, [&](auto field) { return row.Locate(field) != nullptr; });
  }
  if (found == fields.end()) return std::nullopt;
  if (IsFilled(row.Find(*found))) return std::string(*found);
  if (has_whole_chats) return std::nullopt;
  return BadInput(Quote(row.NameOf(*found)), " is blank, so nothing prompts the answers; fill it ",
                  "in, or remove the row");
}

absl::Status NamePrompt(const MappedRow& row, const AnswerFields& answers,
                        const MessageReader::Options& messages, PreferenceLayout& layout) {
  const bool has_whole_chats = IsWholeChat(*row.Find(answers[0]), messages);
  ASSIGN_OR_RETURN(const std::optional<std::string> prompt, FindPrompt(row, has_whole_chats));
  if (!prompt) {
    layout.format = has_whole_chats ? RowFormat::kMessages : RowFormat::kText;
    layout.answer_key = has_whole_chats ? "messages" : "text";
    return absl::OkStatus();
  }
  if (row.Find(*prompt) == row.Find(answers[0]) || row.Find(*prompt) == row.Find(answers[1])) {
    return BadInput("data.fields names ", Quote(row.NameOf(*prompt)), " as the ", *prompt,
                    ", and it is one of the pair's answers; remove that key");
  }
  if (*prompt == "instruction") {
    layout.format = RowFormat::kAlpaca;
    layout.answer_key = "output";
    return absl::OkStatus();
  }
  layout.fields["prompt"] = row.NameOf(*prompt);
  // It must not be appended to itself.
  if (*prompt == "input") layout.fields.erase(*prompt);
  if (*prompt == "conversations") layout.fields.try_emplace(*prompt, *prompt);
  if (*prompt == "input.messages" && IsFilled(row.Find("input.tools")) &&
      std::ranges::count(messages.ignored, "tools") == 0) {
    layout.fields.try_emplace("tools", "input.tools");
  }
  return absl::OkStatus();
}

absl::StatusOr<PreferenceLayout> LayOutPair(const MappedRow& row, const AnswerFields& answers,
                                            bool builds_prompt,
                                            const MessageReader::Options& messages) {
  for (const std::string& field : answers) RETURN_IF_ERROR(CheckAnswerIsGiven(row, field));
  PreferenceLayout layout{.fields = row.fields(),
                          .format = RowFormat::kPair,
                          .answer_key = "completion",
                          .rejected = row.NameOf(answers[1])};
  if (answers[0] == "chosen_ids") {
    layout.format = RowFormat::kIds;
    layout.answer_key = "completion_ids";
  } else if (!builds_prompt) {
    RETURN_IF_ERROR(NamePrompt(row, answers, messages, layout));
  }
  layout.fields[layout.answer_key] = row.NameOf(answers[0]);
  return layout;
}

absl::StatusOr<PreferenceLayout> LayOutLabelled(const MappedRow& row, const std::string& field) {
  const Json* label = row.Locate(field);
  if (label == nullptr) return row.Lacks(field);
  const std::optional<bool> desirable = AsVerdict(*label);
  if (!desirable) {
    const absl::Status fault =
        BadInput(Quote(row.NameOf(field)), " is ", IsBlank(label) ? "blank" : Describe(*label),
                 ", but must be true or false, 1 or 0, yes or no, or good or bad");
    // On another scale, such as stars, the labels that can be read mean something else too.
    return IsBlank(label)
               ? fault
               : BlameSetting(BadInput(
                     fault.message(),
                     "; such a row is never skipped, since its scale may be the other rows' too"));
  }
  PreferenceLayout layout{.fields = row.fields(), .label = label, .desirable = *desirable};
  const bool names_text = row.IsMapped("completion") || row.IsMapped("output");
  if (row.IsMapped("completion_ids") || (row.Has("completion_ids") && !names_text)) {
    layout.format = RowFormat::kIds;
  }
  return layout;
}

absl::Status RefuseOtherKind(const MappedRow& row, RowKind kind) {
  RETURN_IF_ERROR(RefuseWholeTable(row.json(), /*has_format=*/false));
  if (kind == RowKind::kLabelled) {
    return BadInput(ListColumns(row.json()), ", and kto needs a label, or chosen and rejected; ",
                    "name the column that says good or bad in data.fields, as in {label: COLUMN}, ",
                    "or set train.objective to sft to learn every answer");
  }
  const std::optional<std::string> label = FindLabel(row);
  if (label && row.Find(*label) && AsVerdict(*row.Find(*label))) {
    return BadInput("this is one answer with a ", *label, ", and the objective needs pairs, with ",
                    "chosen and rejected; set train.objective to kto");
  }
  return BadInput(ListColumns(row.json()),
                  ", and the objective needs pairs; name the two answers' ",
                  "columns in data.fields, as in {chosen: BETTER, rejected: WORSE}, or set ",
                  "train.objective to sft to learn single answers");
}

}  // namespace

absl::Status CheckKeysSuit(RowKind kind, const MappedRow::Fields& fields) {
  for (const auto& [key, column] : fields) {
    const auto refuse = [&](std::string_view why) {
      return BadInput("data.fields has the key ", Quote(key), ", which ", why);
    };
    if (kind == RowKind::kAnswer) {
      if (!IsAmong(key, kPreferenceKeys)) continue;
      return refuse(absl::StrCat("is for preferences; set train.objective to ",
                                 IsAmong(key, kLabelledKeys) ? "kto" : "dpo",
                                 ", or name an answer to learn as the completion"));
    }
    if (IsAmong(key, kUnpromptedKeys)) {
      return refuse("is only for train.objective: sft; preferences have a prompt, or prompt_ids");
    }
    if (kind == RowKind::kPair && IsAmong(key, kLabelledKeys)) {
      return refuse(
          "is for single answers; name a pair's as chosen and rejected, or set "
          "train.objective to kto or sft");
    }
  }
  return absl::OkStatus();
}

absl::StatusOr<PreferenceLayout> LayOutPreference(const MappedRow& row, RowKind kind,
                                                  bool builds_prompt,
                                                  const MessageReader::Options& messages) {
  const std::optional<std::string> label =
      kind == RowKind::kLabelled ? FindLabel(row) : std::nullopt;
  if (MapsAny(row, kPairKeys) || !MapsAny(row, kLabelledKeys)) {
    if (const auto answers = FindAnswers(row, /*must_be_whole=*/label.has_value())) {
      return LayOutPair(row, *answers, builds_prompt, messages);
    }
  }
  if (!label) return RefuseOtherKind(row, kind);
  return LayOutLabelled(row, *label);
}

bool HasPreferenceColumns(const MappedRow& header) {
  return (header.Has("prompt_ids") && header.Has("completion_ids")) ||
         std::ranges::any_of(kPairNames, [&](const auto& names) {
           return header.Has(names.first) && header.Has(names.second);
         });
}

}  // namespace traind
