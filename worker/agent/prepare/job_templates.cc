#include "worker/agent/prepare/job_templates.h"

#include <utf8_validity.h>

#include <algorithm>
#include <cmath>
#include <map>

#include "absl/strings/escaping.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "common/bytes.h"
#include "common/status_macros.h"
#include "job/spec/template_source.h"
#include "model/hub/snapshot.h"
#include "worker/data/report/template_names.h"
#include "worker/data/templates/chat_template.h"

namespace traind::agent {
namespace {

using google::protobuf::Struct;
using google::protobuf::Value;

// As for an uploaded file.
constexpr size_t kMaxTemplateBytes = kMiB;

std::string Literal(const Value& value);

std::string Literal(std::string_view text) {
  return absl::StrCat("\"", absl::Utf8SafeCEscape(text), "\"");
}

// A Struct keeps no order.
std::map<std::string, std::string> LiteralsOf(const Struct& entries) {
  std::map<std::string, std::string> literals;
  for (const auto& [name, value] : entries.fields()) literals[name] = Literal(value);
  return literals;
}

std::string Literal(const Value& value) {
  std::vector<std::string> items;
  switch (value.kind_case()) {
    case Value::kBoolValue:
      return value.bool_value() ? "true" : "false";
    case Value::kStringValue:
      return Literal(value.string_value());
    case Value::kNumberValue: {
      const double number = value.number_value();
      const bool whole = number == std::trunc(number) && std::abs(number) < 1e16;
      return whole ? absl::StrCat(static_cast<int64_t>(number)) : absl::StrFormat("%.16e", number);
    }
    case Value::kListValue:
      for (const Value& item : value.list_value().values()) items.push_back(Literal(item));
      return absl::StrCat("[", absl::StrJoin(items, ", "), "]");
    case Value::kStructValue:
      for (const auto& [name, literal] : LiteralsOf(value.struct_value())) {
        items.push_back(absl::StrCat(Literal(name), ": ", literal));
      }
      return absl::StrCat("{", absl::StrJoin(items, ", "), " }");
    default:
      return "none";
  }
}

absl::Status AddDefaults(const Struct& arguments, ChatTemplates& templates) {
  if (templates.empty()) {
    return BadInput("there is no chat template to read them; set data.template, or remove them");
  }
  std::string defaults;
  for (const auto& [name, literal] : LiteralsOf(arguments)) {
    for (const char* taken :
         {"messages", "tools", "add_generation_prompt", "bos_token", "eos_token"}) {
      if (name != taken) continue;
      return BadInput(Quote(name), " comes from the rows or the tokenizer; remove it");
    }
    if (std::ranges::none_of(
            templates, [&](const auto& it) { return VariablesOf(it.second).contains(name); })) {
      return BadInput("the chat template has no variable ", Quote(name),
                      "; check its spelling, or remove it");
    }
    absl::StrAppend(&defaults, OpeningOfDefault(name), literal, " %}{% endif %}");
  }
  // Jinja drops a line break that follows a tag.
  for (auto& [name, source] : templates) source = absl::StrCat(defaults, "\n", source);
  return absl::OkStatus();
}

absl::StatusOr<Path> FolderOf(TaskContext& context, const std::string& model) {
  RETURN_IF_ERROR(context.node.models.Check(model));
  if (model.starts_with('/')) return Path(model);
  const FetchOptions options = context.DefaultFetchOptions();
  const absl::StatusOr<Path> folder = hub::FetchTemplates(model, options);
  context.watchdog.Excuse(absl::ZeroDuration());
  RETURN_IF_ERROR(
      At(model + " is no file beside the job, so it was taken as a hub id", folder.status()));
  return folder;
}

absl::StatusOr<ChatTemplates> Borrow(TaskContext& context, const std::string& model) {
  ASSIGN_OR_RETURN(const Path folder, FolderOf(context, model));
  ASSIGN_OR_RETURN(ChatTemplates templates, ReadChatTemplates(folder));
  if (templates.contains(kDefaultTemplate)) return templates;
  return BadInput(model, " has no chat template; name an instruction-tuned model, or a built-in ",
                  "template such as chatml");
}

absl::StatusOr<ChatTemplates> Fetch(TaskContext& context) {
  ASSIGN_OR_RETURN(const std::optional<std::string> uploaded, context.FetchTemplate());
  if (uploaded) return ChatTemplates{{kDefaultTemplate, *uploaded}};
  const std::string& setting = context.task.spec().data().template_();
  switch (SourceOfTemplate(setting)) {
    case TemplateSource::kBuiltIn:
      return ChatTemplates{{kDefaultTemplate, std::string(BuiltInTemplate(setting))}};
    case TemplateSource::kHub:
    case TemplateSource::kFolder:
      return Borrow(context, setting);
    default:
      return ChatTemplates();
  }
}

}  // namespace

absl::StatusOr<ChatTemplates> ResolveTemplates(TaskContext& context, const TextFolders& own) {
  const v1::DataSpec& data = context.task.spec().data();
  absl::StatusOr<ChatTemplates> templates = Fetch(context);
  RETURN_IF_ERROR(At("data.template", templates.status()));
  const bool has_arguments = !data.template_args().fields().empty();
  if (has_arguments && SourceOfTemplate(data.template_()) == TemplateSource::kModel) {
    ASSIGN_OR_RETURN(templates, ReadChatTemplates(own));
  }
  size_t bytes = 0;
  for (auto& [name, source] : *templates) {
    source = std::string(WithoutByteOrderMark(source));
    if ((bytes += source.size()) > kMaxTemplateBytes ||
        !utf8_range::IsStructurallyValid(name + source)) {
      return BadInput("data.template: a chat template must be UTF-8 text of at most ",
                      FormatBytes(kMaxTemplateBytes));
    }
  }
  if (has_arguments) {
    RETURN_IF_ERROR(At("data.template_args", AddDefaults(data.template_args(), *templates)));
  }
  return templates;
}

}  // namespace traind::agent
