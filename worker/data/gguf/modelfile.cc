#include "worker/data/gguf/modelfile.h"

#include <re2/re2.h>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "absl/strings/substitute.h"
#include "model/gguf/metadata.h"

namespace traind {
namespace {

constexpr char kSystemProbe[] = "Zq7system7qZ";
constexpr char kTripleQuote[] = R"(""")";

// A Modelfile has no escapes, and Ollama drops from it what Go does not call printable.
bool IsQuotable(std::string_view text) {
  static const LazyRE2 kPrintable = {R"([\pL\pM\pN\pP\pS \t\n]*)"};
  return RE2::FullMatch(text, *kPrintable) && !absl::StrContains(text, kTripleQuote);
}

// An action that prints `text`. Go's escapes carry what a Modelfile cannot.
std::string GoPrint(std::string_view text) {
  if (text.empty()) return "";
  const bool is_quotable = IsQuotable(text);
  std::string action = "{{ \"";
  for (const char c : text) {
    if (c == '\n') {
      action += "\\n";
    } else if (c == '"' || c == '\\' ||
               (absl::ascii_isascii(c) ? !absl::ascii_isprint(c) : !is_quotable)) {
      absl::StrAppendFormat(&action, "\\x%02x", static_cast<unsigned char>(c));
    } else {
      action += c;
    }
  }
  return action + "\" }}";
}

std::string GoChoice(std::string_view condition, const std::string& then,
                     const std::string& otherwise) {
  if (then == otherwise) return then;
  return absl::StrCat("{{ if ", condition, " }}", then, "\n{{- else }}", otherwise, "{{ end }}");
}

// What the template prints before, between and after `turns` texts, as Go's actions.
std::vector<std::string> PiecesOf(const ModelfileFacts& facts, int turns, bool has_system) {
  Conversation trial;
  if (has_system) trial.Add("system", kSystemProbe, Turn::kContext);
  for (int turn = 0; turn < turns; ++turn) {
    trial.Add(turn % 2 == 0 ? "user" : "assistant", kProbeText, Turn::kContext);
  }
  const absl::StatusOr<std::string> text =
      facts.chat->Render(trial.messages, trial, ChatTemplate::Ending::kOpenAnAnswer);
  if (!text.ok()) return {};
  std::vector<std::string> pieces;
  for (const std::string_view piece :
       absl::StrSplit(absl::StripPrefix(*text, facts.bos), kProbeText)) {
    std::vector<std::string> parts = absl::StrSplit(piece, kSystemProbe);
    for (std::string& part : parts) part = GoPrint(part);
    pieces.push_back(absl::StrJoin(parts, "{{ $.System }}"));
  }
  return pieces;
}

// The same, for a conversation with or without a system prompt. Empty if a text is not printed
// once.
std::vector<std::string> PiecesOf(const ModelfileFacts& facts, int turns) {
  std::vector<std::string> with = PiecesOf(facts, turns, true);
  std::vector<std::string> without = PiecesOf(facts, turns, false);
  // A template may refuse either.
  if (with.empty()) with = without;
  if (without.empty()) without = with;
  if (std::ssize(with) != turns + 1 || with.size() != without.size()) return {};
  for (size_t i = 0; i < with.size(); ++i) with[i] = GoChoice("$.System", with[i], without[i]);
  return with;
}

// Nothing where turns are framed by more than their role, and whether they are first or last.
std::optional<std::string> GoTemplate(const ModelfileFacts& facts) {
  if (facts.chat == nullptr) return "{{ .Prompt }}";
  const std::vector<std::string> one = PiecesOf(facts, 1), many = PiecesOf(facts, 7);
  if (one.empty() || many.empty() || many[1] != many[3] || many[3] != many[5] ||
      many[2] != many[4] || many[7] != one[1]) {
    return std::nullopt;
  }
  // Mistral's templates put the system prompt in the last of the user's turns.
  const std::string before_user =
      GoChoice("$first", GoChoice("$last", one[0], many[0]), GoChoice("$last", many[6], many[2]));
  return absl::Substitute(R"({{- $$first := true }}
{{- range $$i, $$message := .Messages }}
{{- $$last := eq (len (slice $$.Messages $$i)) 1 }}
{{- if eq .Role "assistant" }}$0{{ .Content }}
{{- else if ne .Role "system" }}$1{{ .Content }}
{{- if $$last }}$2{{ end }}
{{- $$first = false }}
{{- end }}
{{- end }})",
                          many[1], before_user, one[1]);
}

// Go's template prints it as it stands, where many of Jinja's trim it.
std::string SystemAsPrinted(const ChatTemplate& chat, const std::string& system) {
  const std::string trimmed(absl::StripAsciiWhitespace(system));
  return chat.RenderPrompt(kProbeText, trimmed) == chat.RenderPrompt(kProbeText, system) ? trimmed
                                                                                         : system;
}

std::string Instruction(std::string_view name, std::string_view text) {
  return absl::StrCat(name, " ", kTripleQuote, text, kTripleQuote, "\n");
}

}  // namespace

std::string MakeModelfile(const ModelfileFacts& facts) {
  std::string text = absl::StrCat("FROM ./", kGgufFile, "\n");
  const std::optional<std::string> go_template = GoTemplate(facts);
  text += go_template ? Instruction("TEMPLATE", *go_template)
                      : "# The chat template has no simple form in Go, so Ollama must read it from "
                        "the model.\n";
  // The templates have it in any case.
  if (facts.system && IsQuotable(*facts.system)) {
    text += Instruction("SYSTEM", SystemAsPrinted(*facts.chat, *facts.system));
  }
  for (const std::string& stop : facts.stops) {
    if (!IsQuotable(stop)) continue;
    text += stop.find_first_of("\"\n") == std::string::npos
                ? absl::StrCat("PARAMETER stop \"", stop, "\"\n")
                : Instruction("PARAMETER stop", stop);
  }
  return text;
}

}  // namespace traind
