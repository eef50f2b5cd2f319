#include "worker/data/prompts/prompt_encoder.h"

#include <algorithm>

#include "common/status_macros.h"
#include "worker/data/report/setting_fault.h"
#include "worker/data/report/template_names.h"
#include "worker/data/row_encoder.h"
#include "worker/data/templates/framed_rows.h"
#include "worker/data/templates/polyfills.h"
#include "worker/data/templates/reasoning.h"

namespace traind {
namespace {

const std::string& ContentOf(const Json& message) {
  return message.at("content").get_ref<const std::string&>();
}

// A conversation up to its last answer, as a job would train that answer.
absl::StatusOr<Transcript> TranscribeLastAnswer(const ChatTemplate& chat, Conversation conversation,
                                                const Json* row) {
  conversation.turns.back() = Turn::kAnswer;
  if (row != nullptr) {
    if (auto joined = JoinFramedPrompt(conversation, chat.frame())) return *std::move(joined);
    RETURN_IF_ERROR(RemoveFrames(chat.frame(), *row, conversation));
  }
  ASSIGN_OR_RETURN(std::vector<Transcript> transcripts,
                   TranscribeWithPolyfills(chat, std::move(conversation), TrainOn::kLastAnswer));
  return std::move(transcripts.front());
}

// The reasoning of an earlier answer turns thinking on for its whole row.
bool TrainsWithThinkingOn(const ChatTemplate& chat, const Conversation& conversation) {
  const std::vector<Json>& messages = conversation.messages;
  if (!chat.capabilities().lets_rows_think ||
      std::none_of(messages.begin(), messages.end() - 1, HasReasoning)) {
    return false;
  }
  const auto rows = TranscribeWithPolyfills(chat, conversation, TrainOn::kAnswers);
  return rows.ok() && rows->front().notes.contains(Note::kThinkingTurnedOn);
}

}  // namespace

absl::Status RefuseWithoutTemplate(std::string_view what) {
  return BlameSetting(BadInput(
      what, " a chat template, and the model has none, as is usual for a base model; use its ",
      "instruction-tuned version or an adapter that has a template, or set data.template to ",
      "chatml or another built-in name, to a model's folder or hub id, or to a .jinja file"));
}

absl::Status PromptEncoder::CheckDefaults() const {
  if (!text_model().chat_template) {
    if (defaults_.system) return RefuseWithoutTemplate("a system prompt needs");
    if (!defaults_.tools.is_null()) return RefuseWithoutTemplate("tools need");
    if (!defaults_.template_args.empty()) return RefuseWithoutTemplate("data.template_args needs");
  }
  const std::string sources = text_model().TemplateSources();
  const std::set<std::string_view> variables = VariablesOf(sources);
  for (const auto& [name, value] : defaults_.template_args.items()) {
    if (name == "messages" || name == "add_generation_prompt") {
      return BadInput("data.template_args: ", Quote(name), " comes from the prompts; remove it");
    }
    if (variables.contains(name)) continue;
    return BadInput("data.template_args: the chat template has no variable ", Quote(name),
                    "; check its spelling, or remove it");
  }
  return absl::OkStatus();
}

absl::StatusOr<const ChatTemplate*> PromptEncoder::ApplyDefaults(Conversation& conversation) const {
  if (defaults_.system && !conversation.HasRole("system")) {
    conversation.Prepend("system", *defaults_.system);
  }
  if (conversation.tools.is_null()) conversation.tools = defaults_.tools;
  for (const auto& [name, value] : defaults_.template_args.items()) {
    if (!conversation.template_args.contains(name)) conversation.template_args[name] = value;
  }
  const auto chat = text_model().TemplateFor(!conversation.tools.is_null());
  RETURN_IF_ERROR(BlameSetting(chat.status()));
  const std::vector<Json>& messages = conversation.messages;
  const bool is_plain = conversation.tools.is_null() &&
                        std::ssize(messages) == 1 + (messages.back().at("role") == "assistant");
  if (*chat == nullptr && !is_plain) return RefuseWithoutTemplate("messages need");
  return chat;
}

absl::StatusOr<PromptEncoder::Ids> PromptEncoder::EncodeRow(Conversation conversation,
                                                            const Json& row) const {
  ASSIGN_OR_RETURN(const ChatTemplate* chat, ApplyDefaults(conversation));
  const Json& last = conversation.messages.back();
  const bool has_answer = last.at("role") == "assistant";
  if (chat == nullptr) {
    return Tokenize(ContentOf(conversation.messages.front()), has_answer ? ContentOf(last) : "");
  }
  // The answer can shape its prompt, as when its reasoning turns thinking on. A fault in it is none
  // of the prompt's, though.
  if (has_answer && !SaysNothing(last)) {
    absl::StatusOr<Ids> ids = EncodeAnswered(*chat, conversation, row);
    if (ids.ok()) return ids;
  }
  if (has_answer) {
    conversation.messages.pop_back();
    conversation.turns.pop_back();
    conversation.written.pop_back();
  }
  return EncodeUnanswered(*chat, conversation, &row);
}

absl::StatusOr<PromptEncoder::Ids> PromptEncoder::EncodeTyped(Conversation conversation) const {
  ASSIGN_OR_RETURN(const ChatTemplate* chat, ApplyDefaults(conversation));
  if (chat == nullptr) return Tokenize(ContentOf(conversation.messages.front()), "");
  absl::StatusOr<Ids> ids = EncodeUnanswered(*chat, conversation, nullptr);
  // A template must not lose a system prompt or tools. With the texts it may do as it likes.
  const bool has_settings = conversation.HasRole("system") || !conversation.tools.is_null();
  if (ids.ok() || (has_settings && !conversation.HasRole("assistant"))) return ids;
  return EncodeAsRendered(*chat, conversation);
}

absl::StatusOr<PromptEncoder::Ids> PromptEncoder::EncodeAnswered(const ChatTemplate& chat,
                                                                 Conversation conversation,
                                                                 const Json& row) const {
  if (TrainsWithThinkingOn(chat, conversation)) conversation.template_args[kEnableThinking] = true;
  ASSIGN_OR_RETURN(const Transcript whole,
                   TranscribeLastAnswer(chat, std::move(conversation), &row));
  const std::string_view text = whole.text;
  const size_t end = whole.trained.back().begin;
  return Tokenize(text.substr(0, end), text.substr(end));
}

absl::StatusOr<PromptEncoder::Ids> PromptEncoder::EncodeUnanswered(const ChatTemplate& chat,
                                                                   const Conversation& conversation,
                                                                   const Json* row) const {
  Conversation answered = conversation;
  answered.Add("assistant", kProbeText, Turn::kAnswer);
  ASSIGN_OR_RETURN(const Transcript whole, TranscribeLastAnswer(chat, std::move(answered), row));
  if (whole.notes.contains(Note::kContextDiffers) && !defaults_.was_trained) {
    return EncodeAsRendered(chat, conversation);
  }
  const std::string_view text = whole.text;
  const size_t end = whole.trained.back().begin;
  return Tokenize(text.substr(0, end), defaults_.was_trained ? text.substr(end) : "");
}

absl::StatusOr<PromptEncoder::Ids> PromptEncoder::EncodeAsRendered(
    const ChatTemplate& chat, const Conversation& conversation) const {
  ASSIGN_OR_RETURN(const std::string text, chat.Render(conversation.messages, conversation,
                                                       ChatTemplate::Ending::kOpenAnAnswer));
  return Tokenize(text, "");
}

absl::StatusOr<PromptEncoder::Ids> PromptEncoder::Tokenize(std::string_view prompt,
                                                           std::string_view answer) const {
  if (answer.empty() && defaults_.was_trained) answer = kProbeText;
  return codec_.EncodeFramed(prompt, answer, ExactLengthLimit(model_.max_positions));
}

absl::Status PromptEncoder::CheckFits(const Ids& prompt) const {
  if (std::ssize(prompt) >= model_.max_positions) {
    const int64_t limit = ExactLengthLimit(model_.max_positions);
    return BadInput("the prompt has ", std::ssize(prompt) >= limit ? "over " : "",
                    std::min(std::ssize(prompt), limit), " tokens, which leaves no room for an ",
                    "answer in the model's context (", model_.max_positions, "); shorten it");
  }
  for (const int32_t id : prompt) {
    if (id >= 0 && id < model_.vocab_size) continue;
    return BadInput("the prompt has the token id ", id, ", and the model's ids run from 0 to ",
                    model_.vocab_size - 1, "; use the model's own tokenizer");
  }
  return absl::OkStatus();
}

}  // namespace traind
