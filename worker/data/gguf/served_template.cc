#include "worker/data/gguf/served_template.h"

#include <ctime>

#include "absl/strings/match.h"
#include "absl/strings/str_replace.h"
#include "common/status_macros.h"
#include "model/gguf/metadata.h"
#include "worker/data/report/template_names.h"

namespace traind {
namespace {

// With only the escapes that llama.cpp's Jinja knows.
std::string JinjaString(std::string_view text) {
  return absl::StrCat(
      "\"",
      absl::StrReplaceAll(text, {{"\\", "\\\\"}, {"\"", "\\\""}, {"\n", "\\n"}, {"\r", "\\r"}}),
      "\"");
}

// llama.cpp passes only bos_token and eos_token, and the first even where the model has none.
std::string TokenStatements(std::string_view source, const SpecialTokens& tokens) {
  std::string statements;
  for (const std::string_view name : VariablesOf(source)) {
    const auto token = tokens.find(std::string(name));
    const bool is_named = token != tokens.end();
    if (name == "eos_token" || is_named == (name == "bos_token")) continue;
    absl::StrAppend(&statements, "{% set ", name, " = ", JinjaString(is_named ? token->second : ""),
                    " %}");
  }
  return statements;
}

// llama.cpp always passes these, so the template's default for them, or the job's, would never
// count. Where the job said nothing about thinking, that is left to the server's flags.
std::string UnsetStatements(std::string_view source) {
  std::string statements;
  for (const std::string_view name : VariablesOf(source)) {
    if (name == "date_string" || name == "datetime" ||
        (name == "enable_thinking" && absl::StrContains(source, OpeningOfDefault(name)))) {
      absl::StrAppend(&statements, "{% set ", name, " = undefined %}");
    }
  }
  return statements;
}

std::string SystemStatement(std::string_view content) {
  return absl::StrCat(R"({% if not messages or messages[0].role not in ["system", "developer"] %})",
                      R"({% set messages = [{"role": "system", "content": )", content,
                      "}] + messages %}{% endif %}");
}

}  // namespace

absl::StatusOr<ChatTemplate> ServedTemplate(const ChatTemplate& chat, const TextModel& model,
                                            const std::optional<std::string>& system) {
  if (absl::StrContains(chat.source() + system.value_or(""), '\0')) {
    return RefuseAsGguf("its chat template or its system prompt has a null character");
  }
  const std::string_view source = WithoutByteOrderMark(chat.source());
  const auto compile = [&](const std::string& more) {
    const std::string statements =
        TokenStatements(source, model.special_tokens) + UnsetStatements(source) + more;
    // Jinja drops a line break that follows a tag.
    return ChatTemplate::Compile(absl::StrCat(statements, statements.empty() ? "" : "\n", source),
                                 model.tokenizer, model.special_tokens, std::time(nullptr));
  };
  if (!system) return compile("");
  const std::string text = JinjaString(*system);
  ASSIGN_OR_RETURN(const ChatTemplate plain, compile(""));
  const absl::StatusOr<std::string> wanted = plain.RenderPrompt(kProbeText, system);
  RETURN_IF_ERROR(At("the system prompt", wanted.status()));
  // A multimodal model's template may print content only as a list of parts.
  for (const std::string& content : {text, R"([{"type": "text", "text": )" + text + "}]"}) {
    absl::StatusOr<ChatTemplate> served = compile(SystemStatement(content));
    if (served.ok() && served->RenderPrompt(kProbeText, std::nullopt) == wanted) return served;
  }
  return RefuseAsGguf("its chat template cannot be given a default system prompt");
}

}  // namespace traind
