#include "worker/data/gguf/gguf_text.h"

#include <algorithm>
#include <ctime>

#include "common/status_macros.h"
#include "model/gguf/architecture.h"
#include "worker/data/gguf/modelfile.h"
#include "worker/data/gguf/served_template.h"
#include "worker/data/gguf/vocabulary.h"
#include "worker/data/text/stop_tokens.h"
#include "worker/data/text/text_model.h"

namespace traind {
namespace {

// Text as the model will be given it.
std::string SampleOf(const std::optional<ChatTemplate>& chat) {
  if (!chat) return "a";
  Conversation trial;
  for (const char* role : {"user", "assistant", "user"}) trial.Add(role, "a", Turn::kContext);
  return chat->Render(trial.messages, trial, ChatTemplate::Ending::kOpenAnAnswer).value_or("a");
}

// eos_token comes first, since llama.cpp gives the template whichever does.
absl::StatusOr<std::vector<int32_t>> StopsOf(const TextModel& model, const TextFolders& folders,
                                             int64_t vocab_size) {
  ASSIGN_OR_RETURN(const std::vector<int32_t> listed, ReadStopTokens(folders));
  std::vector<int32_t> all = model.StopTokens(), stops;
  if (model.end_of_text) all.insert(all.begin(), *model.end_of_text);
  all.insert(all.end(), listed.begin(), listed.end());
  for (const int32_t id : all) {
    if (id < vocab_size && std::ranges::count(stops, id) == 0) stops.push_back(id);
  }
  if (stops.empty()) return RefuseAsGguf("it has no eos_token");
  return stops;
}

void SetTokenId(std::string_view name, int32_t id, GgufMetadata& metadata) {
  metadata.Set(absl::StrCat("tokenizer.ggml.", name, "_token_id"), static_cast<uint32_t>(id));
}

// Gives the text of the BOS that llama.cpp will put before each prompt, if it will.
absl::StatusOr<std::string> SetSpecialTokens(const TextModel& model, std::string_view sample,
                                             const std::vector<int32_t>& stops,
                                             GgufMetadata& metadata) {
  const Tokenizer& tokenizer = model.tokenizer;
  const auto named = [&](const char* name) {
    const auto token = model.special_tokens.find(name);
    return token == model.special_tokens.end() ? std::nullopt : tokenizer.FindAdded(token->second);
  };
  ASSIGN_OR_RETURN(const std::vector<Token> framed, tokenizer.Encode("a", Framing::kByTokenizer));
  const bool is_framed = framed.size() > 1 && framed[0].end == 0 && tokenizer.IsAdded(framed[0].id);
  // Without the key, llama.cpp takes an ordinary token for BOS.
  const int32_t bos = is_framed ? framed[0].id : named("bos_token").value_or(stops[0]);
  SetTokenId("bos", bos, metadata);
  // A chat was trained with only the BOS that its template prints.
  const bool adds_bos =
      is_framed && (!model.chat_template || sample.starts_with(tokenizer.added_tokens().at(bos)));
  metadata.Set("tokenizer.ggml.add_bos_token", adds_bos);
  metadata.Set("tokenizer.ggml.add_eos_token", false);
  // There are no more such keys. llama.cpp knows the usual ends of turns by their text too.
  constexpr std::string_view kStopKeys[] = {"eos", "eot", "eom"};
  for (size_t i = 0; i < std::min(stops.size(), std::size(kStopKeys)); ++i) {
    SetTokenId(kStopKeys[i], stops[i], metadata);
  }
  if (const auto id = named("unk_token")) SetTokenId("unknown", *id, metadata);
  if (const auto id = named("pad_token")) SetTokenId("padding", *id, metadata);
  return adds_bos ? tokenizer.added_tokens().at(bos) : "";
}

// Gives the default one.
absl::StatusOr<std::optional<ChatTemplate>> SetTemplates(const TextModel& model,
                                                         const std::optional<std::string>& system,
                                                         GgufMetadata& metadata) {
  if (!model.chat_template) {
    if (!system) return std::nullopt;
    return BadInput("a system prompt needs a chat template, and the model has none; leave it out, ",
                    "or train with a data.template");
  }
  ASSIGN_OR_RETURN(ChatTemplate chat, ServedTemplate(*model.chat_template, model, system));
  metadata.Set("tokenizer.chat_template", chat.source());
  if (model.tool_template && model.tool_template->ok()) {
    ASSIGN_OR_RETURN(const ChatTemplate tools,
                     ServedTemplate(**model.tool_template, model, system));
    metadata.Set("tokenizer.chat_template.tool_use", tools.source());
    metadata.Set("tokenizer.chat_templates", std::vector<std::string>{"tool_use"});
  }
  return chat;
}

}  // namespace

absl::Status ExportGgufText(const GgufText& text, const ModelConfig& config, const Path& folder,
                            GgufMetadata& metadata) {
  ASSIGN_OR_RETURN(const GgufArchitecture* architecture, ChooseGgufArchitecture(config));
  ASSIGN_OR_RETURN(const TextModel model,
                   TextModel::Open(text.folders, /*use_template=*/true, {}, std::time(nullptr)));
  ASSIGN_OR_RETURN(const std::optional<ChatTemplate> chat,
                   SetTemplates(model, text.system, metadata));
  const std::string sample = SampleOf(chat);
  RETURN_IF_ERROR(SetVocabularyKeys(
      model.tokenizer,
      {.size = config.vocab_size, .is_gemma4 = architecture->name == "gemma4", .sample = sample},
      metadata));
  ASSIGN_OR_RETURN(const std::vector<int32_t> stops,
                   StopsOf(model, text.folders, config.vocab_size));
  ModelfileFacts facts{.chat = chat ? &*chat : nullptr, .system = text.system};
  ASSIGN_OR_RETURN(facts.bos, SetSpecialTokens(model, sample, stops, metadata));
  for (const int32_t id : stops) {
    if (model.tokenizer.IsAdded(id)) facts.stops.push_back(model.tokenizer.added_tokens().at(id));
  }
  RETURN_IF_ERROR(CreateFolders(folder));
  return WriteFile(folder / kModelfile, MakeModelfile(facts));
}

}  // namespace traind
