#include "worker/rank/generate/prompt_settings.h"

#include <algorithm>

#include "absl/strings/str_replace.h"
#include "common/printable.h"
#include "common/status_macros.h"
#include "job/spec/template_source.h"
#include "model/adapters/card_sections.h"
#include "model/adapters/trained_base.h"
#include "model/hub/snapshot.h"
#include "model/model_files.h"
#include "worker/data/rows/columns.h"
#include "worker/rank/generate/console.h"

namespace traind::rank {
namespace {

namespace fs = std::filesystem;

// Null where there is nothing at that path, such as "job.data".
Json ValueAt(const Json& json, std::string_view path) {
  const Json* value = json.is_object() ? FindColumn(json, path) : nullptr;
  return value ? *value : Json();
}

std::vector<Json> HashesOf(const Json& files) {
  std::vector<Json> hashes;
  for (const Json& file : files) hashes.push_back(ValueAt(file, "sha256"));
  return hashes;
}

// The settings that the card's section on data names as left out.
void ReadUnpublished(const Path& folder, const Json& data, PromptFlags& flags) {
  std::error_code error;
  const Path path = fs::canonical(folder, error).parent_path() / "summary.json";
  std::optional<Json> summary;
  const Json names = ValueAt(data, "unpublished");
  for (const auto& [key, flag] :
       {std::pair{"system", &flags.system}, {"prompt_format", &flags.prompt_format}}) {
    if (*flag || std::count(names.begin(), names.end(), key) == 0) continue;
    if (!summary) summary = ReadJsonObject(path).value_or(Json());
    const bool is_its_own =
        HashesOf(ValueAt(*summary, "data.train.files")) == HashesOf(ValueAt(data, "train.files"));
    const Json value = ValueAt(*summary, absl::StrCat("job.data.", key));
    if (is_its_own && value.is_string()) {
      *flag = value.get<std::string>();
      PrintNote(absl::StrCat("using data.", key, " from ", path.native()));
      continue;
    }
    PrintWarning(Printable(absl::StrCat(folder.native(), " was trained with data.", key,
                                        ", which that folder does not hold; give ", "it as --",
                                        absl::StrReplaceAll(key, {{"_", "-"}}),
                                        ", or keep the job's summary.json beside the folder")));
  }
}

absl::StatusOr<Json> ReadTools(const Path& path) {
  if (path.empty()) return Json();
  const absl::StatusOr<std::string> text = ReadFile(path);
  if (!text.ok()) return BadInput(text.status().message());
  ASSIGN_OR_RETURN(Json tools, ParseJson(WithoutByteOrderMark(*text)));
  if (!tools.is_array() || tools.empty() ||
      !std::all_of(tools.begin(), tools.end(), [](const Json& tool) { return tool.is_object(); })) {
    return BadInput("it holds ", Describe(tools), "; write a JSON list with an object for each ",
                    "tool, as in a row's \"tools\"");
  }
  return tools;
}

absl::StatusOr<ChatTemplates> TemplatesOfModel(const Path& folder) {
  ASSIGN_OR_RETURN(ChatTemplates templates, ReadChatTemplates(folder));
  if (templates.contains(kDefaultTemplate)) return templates;
  return BadInput("that model has no chat template; name an instruction-tuned one");
}

absl::StatusOr<std::optional<ChatTemplates>> TemplatesNamed(const std::string& name) {
  const TemplateSource source = SourceOfTemplate(name);
  if (source == TemplateSource::kModel) return std::nullopt;
  if (source == TemplateSource::kNone) return ChatTemplates();
  if (source == TemplateSource::kBuiltIn) {
    return ChatTemplates{{kDefaultTemplate, std::string(BuiltInTemplate(name))}};
  }
  std::error_code error;
  if (fs::is_directory(name, error)) return TemplatesOfModel(name);
  if (IsListed(name)) {
    ASSIGN_OR_RETURN(const std::string text, ReadModelText(name, kMiB));
    return ChatTemplates{{kDefaultTemplate, text}};
  }
  if (source != TemplateSource::kHub) return BadInput("no such file; write ", TemplateChoices());
  ASSIGN_OR_RETURN(const Path folder, hub::FetchTemplates(name, {.warn = PrintWarning}));
  return TemplatesOfModel(folder);
}

std::optional<std::string> UnlessEmpty(const std::optional<std::string>& text) {
  return text == "" ? std::nullopt : text;
}

}  // namespace

absl::StatusOr<PromptSettings> ReadPromptSettings(const PromptFlags& given, const Path& folder) {
  const std::string card = ReadModelCard(folder);
  const Json data = CardSection(card, "Data");
  PromptFlags flags = given;
  ReadUnpublished(folder, data, flags);
  PromptSettings settings;
  auto& [columns, defaults, templates] = settings;

  columns.prompt_format = UnlessEmpty(flags.prompt_format);
  columns.fields_are_the_jobs = !flags.fields;
  ASSIGN_OR_RETURN(const Json fields, flags.fields
                                          ? ParseJsonObject(*flags.fields)
                                          : ValueAt(CardSection(card, "Settings"), "data.fields"));
  for (const auto& [ours, theirs] : fields.items()) {
    if (theirs.is_string()) columns.fields[ours] = theirs.get<std::string>();
  }

  defaults.was_trained = data.contains("train") || IsListed(folder / kBaseRecordFile);
  defaults.system = UnlessEmpty(flags.system);
  RETURN_IF_ERROR(At("--system", CheckIsText(defaults.system.value_or(""))));
  RETURN_IF_ERROR(At("--prompt-format", CheckIsText(columns.prompt_format.value_or(""))));
  ASSIGN_OR_RETURN(defaults.template_args, ParseJsonObject(flags.template_args.value_or("{}")));
  const absl::StatusOr<Json> tools = ReadTools(flags.tools);
  RETURN_IF_ERROR(At("--tools " + flags.tools.native(), tools.status()));
  defaults.tools = *tools;

  const auto named = TemplatesNamed(flags.chat_template);
  RETURN_IF_ERROR(At("--template " + flags.chat_template, named.status()));
  templates = *named;
  return settings;
}

absl::Status WithFlagsAsCures(const absl::Status& status) {
  if (!absl::IsInvalidArgument(status)) return status;
  return BadInput(
      absl::StrReplaceAll(status.message(), {{"data.fields", "--fields"},
                                             {"data.prompt_format", "--prompt-format"},
                                             {"data.template_args", "--template-args"},
                                             {"data.template", "--template"},
                                             {"to train without it", "to do without it"}}));
}

}  // namespace traind::rank
