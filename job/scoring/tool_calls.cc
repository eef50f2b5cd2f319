#include <algorithm>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "job/scoring/values.h"

namespace traind::scoring {
namespace {

using absl::ConsumePrefix;
using absl::StripAsciiWhitespace;
using nlohmann::json;
using Text = std::string_view;

// Takes from `text` what comes before `end`, and drops that too.
std::optional<Text> TakeUpTo(Text end, Text& text) {
  const size_t at = text.find(end);
  if (at == Text::npos) return std::nullopt;
  return std::exchange(text, text.substr(at + end.size())).substr(0, at);
}

bool AddCall(std::optional<Text> name, const std::optional<json>& arguments, json& calls) {
  if (!name || StripAsciiWhitespace(*name).empty() || !arguments || !arguments->is_object()) {
    return false;
  }
  calls.push_back(json::array({StripAsciiWhitespace(*name), *arguments}));
  return true;
}

// Some templates print arguments that came as a string in quotes.
bool AddObject(const json& call, json& calls) {
  const auto name = call.find("name");
  const auto arguments = call.find(call.contains("arguments") ? "arguments" : "parameters");
  if (name == call.end() || !name->is_string() || arguments == call.end()) return false;
  return AddCall(name->get_ref<const std::string&>(),
                 arguments->is_string() ? ParseValue(arguments->get_ref<const std::string&>())
                                        : std::make_optional<json>(*arguments),
                 calls);
}

// Qwen and SmolLM3 between their tags, and Llama 3 with none: {"name": "f", "arguments": {}}
bool ReadObject(Text text, json& calls) {
  const std::optional<json> call = ParseValue(text);
  return call && AddObject(*call, calls);
}

// Qwen3-Coder and Qwen3.5: <function=f><parameter=a>\nvalue\n</parameter></function>
bool ReadTags(Text text, json& calls) {
  if (!ConsumePrefix(&text, "<function=")) return false;
  const std::optional<Text> name = TakeUpTo(">", text);
  json arguments = json::object();
  while (ConsumePrefix(&(text = StripAsciiWhitespace(text)), "<parameter=")) {
    const std::optional<Text> key = TakeUpTo(">", text), value = TakeUpTo("</parameter>", text);
    if (!key || !value) return false;
    const Text bare = absl::StripSuffix(absl::StripPrefix(*value, "\n"), "\n");
    const std::optional<json> parsed = ParseValue(bare);
    arguments[std::string(*key)] = parsed && !parsed->is_string() ? *parsed : json(bare);
  }
  return text == "</function>" && AddCall(name, std::make_optional<json>(arguments), calls);
}

std::string Quoted(Text text) {
  return json(text).dump(-1, ' ', /*ensure_ascii=*/false, json::error_handler_t::replace);
}

// Gemma 4's notation has keys without quotes, strings between marks, and Python's None.
std::optional<json> ParseGemmaValue(Text text) {
  constexpr Text kQuote = R"(<|"|>)", kPunctuation = "{}[],:";
  std::string standard;
  while (!(text = StripAsciiWhitespace(text)).empty()) {
    if (ConsumePrefix(&text, kQuote)) {
      const std::optional<Text> string = TakeUpTo(kQuote, text);
      if (!string) return std::nullopt;
      standard += Quoted(*string);
      continue;
    }
    const size_t size =
        std::max<size_t>(1, std::min(text.find_first_of(kPunctuation), text.size()));
    const Text word = StripAsciiWhitespace(std::exchange(text, text.substr(size)).substr(0, size));
    const bool is_key = text.starts_with(':') && !absl::StrContains(kPunctuation, word[0]);
    standard += is_key ? Quoted(word) : std::string(word == "None" ? "null" : word);
  }
  return ParseValue(standard);
}

// call:f{a:<|"|>value<|"|>}
bool ReadGemma(Text text, json& calls) {
  const size_t brace = ConsumePrefix(&text, "call:") ? text.find('{') : Text::npos;
  return brace != Text::npos &&
         AddCall(text.substr(0, brace), ParseGemmaValue(text.substr(brace)), calls);
}

// A list of objects; or in later models, f[CALL_ID]id[ARGS]{}
bool ReadMistral(Text text, json& calls) {
  if (const std::optional<json> list = ParseValue(text)) {
    if (!list->is_array()) return AddObject(*list, calls);
    return std::ranges::all_of(*list, [&](const json& call) { return AddObject(call, calls); });
  }
  const std::optional<Text> head = TakeUpTo("[ARGS]", text);
  return head && AddCall(head->substr(0, head->find("[CALL_ID]")), ParseValue(text), calls);
}

// gpt-oss: f<|channel|>commentary json<|message|>{}
bool ReadHarmony(Text text, json& calls) {
  const std::optional<Text> head = TakeUpTo("<|message|>", text);
  return head && AddCall(head->substr(0, head->find_first_of(" <")),
                         ParseValue(absl::StripSuffix(text, "<|call|>")), calls);
}

// function<｜tool▁sep｜>f\n```json\n{}\n```
bool ReadDeepSeek(Text text, json& calls) {
  if (!TakeUpTo("<｜tool▁sep｜>", text)) return false;
  const std::optional<Text> name = TakeUpTo("\n", text);
  const std::optional<Parsed> arguments = ParseJsonAnswer(text);
  return arguments && AddCall(name, std::make_optional<json>(arguments->value), calls);
}

// Llama 3.1's built-in tools: f.call(a="value", b="value")
bool ReadBuiltIn(Text text, json& calls) {
  const std::optional<Text> name = TakeUpTo(".call(", text);
  if (!absl::ConsumeSuffix(&text, ")")) return false;
  json arguments = json::object();
  while (!text.empty()) {
    const std::optional<Text> key = TakeUpTo("=\"", text);
    std::optional<Text> value = TakeUpTo("\", ", text);
    if (!value && absl::ConsumeSuffix(&text, "\"")) value = std::exchange(text, {});
    if (!key || !value) return false;
    arguments[std::string(*key)] = *value;
  }
  return AddCall(name, std::make_optional<json>(arguments), calls);
}

struct CallForm {
  Text name;
  // Around each call. With no opening, the whole answer is one; with no closing, a call lasts until
  // the next.
  Text opening, closing;
  bool (*read)(Text, json& calls);
};

constexpr CallForm kCallForms[] = {
    {"hermes", "<tool_call>", "</tool_call>", ReadObject},
    {"tags", "<tool_call>", "</tool_call>", ReadTags},
    {"gemma", "<|tool_call>", "<tool_call|>", ReadGemma},
    {"mistral", "[TOOL_CALLS]", "", ReadMistral},
    {"harmony", "to=functions.", "", ReadHarmony},
    {"deepseek", "<｜tool▁call▁begin｜>", "<｜tool▁call▁end｜>", ReadDeepSeek},
    {"llama", "<|python_tag|>", "", ReadBuiltIn},
    {"llama", "<|python_tag|>", "", ReadObject},
    {"llama", "", "", ReadObject},
};

bool ReadCalls(const CallForm& form, Text answer, json& calls) {
  if (form.opening.empty()) return form.read(answer, calls);
  const std::vector<Text> pieces = absl::StrSplit(answer, form.opening);
  for (size_t i = 1; i < pieces.size(); ++i) {
    Text piece = pieces[i];
    const std::optional<Text> call = form.closing.empty() ? piece : TakeUpTo(form.closing, piece);
    if (!call || !form.read(StripAsciiWhitespace(*call), calls)) return false;
  }
  return !calls.empty();
}

}  // namespace

std::optional<Parsed> ParseToolCalls(std::string_view answer) {
  for (const CallForm& form : kCallForms) {
    json calls = json::array();
    if (ReadCalls(form, answer, calls)) return Parsed{form.name, std::move(calls)};
  }
  return std::nullopt;
}

}  // namespace traind::scoring
