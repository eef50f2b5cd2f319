#include "worker/data/row_encoder.h"

#include "absl/strings/ascii.h"
#include "common/status_macros.h"
#include "worker/data/pairs.h"
#include "worker/data/report/setting_fault.h"
#include "worker/data/templates/framed_rows.h"
#include "worker/data/templates/polyfills.h"
#include "worker/data/templates/reasoning.h"
#include "worker/data/text/long_text.h"

namespace traind {
namespace {

std::string_view ReadingOf(const Row& row, bool has_template) {
  switch (row.format) {
    case RowFormat::kIds:
      return "token ids, as they are";
    case RowFormat::kMessages:
      return "messages, through the chat template";
    case RowFormat::kPair:
      return has_template ? "prompt and completion, as a user and an assistant turn"
                          : "prompt and completion, joined as they stand, with no template";
    case RowFormat::kText:
      return row.rejected ? "two texts whose common start is the prompt, with no template"
                          : "text, with every token trained";
    case RowFormat::kShareGpt:
      return "ShareGPT conversations, through the chat template";
    case RowFormat::kAlpaca:
      break;
  }
  return "Alpaca instructions, through the chat template";
}

absl::StatusOr<std::vector<EncodedRow>> Alone(absl::StatusOr<EncodedRow> row) {
  RETURN_IF_ERROR(row.status());
  std::vector<EncodedRow> rows;
  rows.push_back(*std::move(row));
  return rows;
}

constexpr std::string_view kGiveATemplate =
    "set data.template to alpaca, which suits any model, to chatml or another built-in name, to a "
    "model whose template to borrow, or to a .jinja file";

std::string_view WhyNoTemplate(bool use_template) {
  return use_template ? "the model has none" : "data.template is none";
}

// Nothing would tell the model where its answer starts.
absl::Status CheckJoinable(const PromptAndCompletion& pair, RowFormat format, bool use_template) {
  if (format == RowFormat::kAlpaca) {
    return BadInput("an instruction needs a chat template, and ", WhyNoTemplate(use_template), "; ",
                    kGiveATemplate);
  }
  if (!use_template || pair.prompt.empty() || pair.completion.empty() ||
      !absl::ascii_isalpha(pair.prompt.back()) || !absl::ascii_isalpha(pair.completion.front())) {
    return absl::OkStatus();
  }
  return BadInput("the model has no chat template, so the prompt's last word would run into the ",
                  "completion's first; ", kGiveATemplate,
                  "; or to none, to join them as they stand");
}

absl::Status RefuseEndless() {
  return BlameSetting(
      BadInput("no token would end this answer, so the model could not learn to stop; name an ",
               "eos_token in the model's tokenizer_config.json"));
}

// A special token may swallow the white space around it, which makes it no part of an answer.
ByteRange OwnBytes(const Token& token, std::string_view text, const Tokenizer& tokenizer) {
  if (tokenizer.IsAdded(token.id)) {
    const std::string_view own =
        absl::StripAsciiWhitespace(text.substr(token.begin, token.end - token.begin));
    const size_t begin = own.data() - text.data();
    if (!own.empty()) return {begin, begin + own.size()};
  }
  return {token.begin, token.end};
}

}  // namespace

absl::StatusOr<std::vector<EncodedRow>> RowEncoder::Encode(const Json& json) {
  ASSIGN_OR_RETURN(Row row, parser_.Parse(json));
  const bool is_supervised = options_.row_kind == RowKind::kAnswer;
  const uint64_t fingerprint = parser_.FingerprintOf(json, row);
  ASSIGN_OR_RETURN(std::vector<EncodedRow> pieces,
                   is_supervised ? EncodeContent(std::move(row.content), row.format, json)
                                 : Alone(EncodePreference(row, json)));
  for (EncodedRow& piece : pieces) {
    RETURN_IF_ERROR(CheckVocabulary(piece.example));
    piece.reading = ReadingOf(row, piece.is_text && text_->chat_template);
    piece.fingerprint = fingerprint;
  }
  pieces.front().use = std::move(row.use);
  return pieces;
}

absl::Status RowEncoder::text_model_status() const {
  return text_ && opened_.ok() ? text_->template_status() : opened_;
}

absl::Status RowEncoder::OpenTextModel() {
  const TextFolders folders(options_.model_folder, options_.adapter_folder);
  ASSIGN_OR_RETURN(text_, TextModel::Open(folders, options_.use_template, options_.custom_templates,
                                          options_.now, options_.stop));
  ASSIGN_OR_RETURN(plain_frame_, PlainFrame::Of(*text_, folders));
  return absl::OkStatus();
}

absl::StatusOr<std::vector<EncodedRow>> RowEncoder::EncodeContent(Row::Content content,
                                                                  RowFormat format,
                                                                  const Json& json) {
  if (auto* sequences = std::get_if<std::vector<Example>>(&content)) {
    std::vector<EncodedRow> rows;
    for (Example& ids : *sequences) rows.push_back({.example = std::move(ids), .is_text = false});
    return rows;
  }
  std::call_once(opening_, [this] { opened_ = OpenTextModel(); });
  RETURN_IF_ERROR(opened_);
  if (const auto* plain = std::get_if<PlainText>(&content)) return EncodeText(plain->text);
  const auto* pair = std::get_if<PromptAndCompletion>(&content);
  if (pair != nullptr && format == RowFormat::kText) return Alone(EncodeJoined(*pair));
  if (pair != nullptr && !text_->chat_template) {
    RETURN_IF_ERROR(BlameSetting(CheckJoinable(*pair, format, options_.use_template)));
    return Alone(EncodeJoined(*pair));
  }
  return EncodeChat(AsConversation(std::move(content)), json);
}

absl::StatusOr<EncodedRow> RowEncoder::EncodePreference(const Row& row, const Json& json) {
  ASSIGN_OR_RETURN(EncodedRow encoded, row.rejected ? EncodePair(row, json)
                                                    : EncodeAnswer(row.content, row.format, json));
  if (encoded.example.PromptLength() == 0) {
    return BadInput("no token comes before the answer, so its first could not be scored; give the ",
                    "row a longer prompt");
  }
  encoded.example.desirable = row.desirable;
  if (!row.desirable) encoded.notes.erase(Note::kEmptyAnswer);
  return encoded;
}

absl::StatusOr<EncodedRow> RowEncoder::EncodePair(const Row& row, const Json& json) {
  const auto encode = [&](bool is_chosen, bool thinks) -> absl::StatusOr<EncodedRow> {
    Row::Content content = is_chosen ? row.content : *row.rejected;
    if (thinks) {
      Conversation chat = AsConversation(std::move(content));
      chat.template_args[kEnableThinking] = true;
      content = std::move(chat);
    }
    absl::StatusOr<EncodedRow> side = EncodeAnswer(std::move(content), row.format, json);
    if (side.ok() || IsSettingFault(side.status())) return side;
    return At(is_chosen ? "with the chosen answer" : "with the rejected answer", side.status());
  };
  ASSIGN_OR_RETURN(EncodedRow chosen, encode(true, false));
  ASSIGN_OR_RETURN(EncodedRow rejected, encode(false, false));
  // Thinking is part of the prompt, so one side's reasoning turns it on for both.
  const bool chosen_thinks = chosen.notes.contains(Note::kThinkingTurnedOn);
  if (chosen_thinks != rejected.notes.contains(Note::kThinkingTurnedOn)) {
    EncodedRow& other = chosen_thinks ? rejected : chosen;
    ASSIGN_OR_RETURN(other, encode(!chosen_thinks, true));
  }
  if (!chosen.prompt.starts_with(rejected.prompt) && !rejected.prompt.starts_with(chosen.prompt)) {
    return BadInput("the chat template prints the prompt otherwise before one answer than before ",
                    "the other, so they cannot be compared; remove the row, or give another ",
                    "template as data.template");
  }
  chosen.example = MakePair(std::move(chosen.example), std::move(rejected.example));
  rejected.notes.erase(Note::kEmptyAnswer);
  chosen.notes.merge(rejected.notes);
  return chosen;
}

// Only the last answer is trained, so it makes one row.
absl::StatusOr<EncodedRow> RowEncoder::EncodeAnswer(Row::Content content, RowFormat format,
                                                    const Json& json) {
  ASSIGN_OR_RETURN(std::vector<EncodedRow> rows, EncodeContent(std::move(content), format, json));
  if (rows.back().example.ids.empty()) {
    return BadInput("the last answer is masked, so there is none to score; mend or remove the row");
  }
  return std::move(rows.back());
}

absl::StatusOr<std::vector<EncodedRow>> RowEncoder::EncodeText(const std::string& text) const {
  EncodedRow whole;
  if (absl::StripAsciiWhitespace(text).empty()) return Alone(std::move(whole));
  ASSIGN_OR_RETURN(whole.example.ids, EncodeInWindows(*text_, text));
  whole.example.labels = whole.example.ids;
  ASSIGN_OR_RETURN(const bool ends, plain_frame_.Complete(*text_, text, whole.example));
  if (!ends) whole.notes.insert(Note::kNoEndToken);
  if (std::ssize(whole.example.ids) <= options_.TextLength()) return Alone(std::move(whole));
  ASSIGN_OR_RETURN(auto pieces, SplitIntoPieces(*text_, whole.example.ids, options_.TextLength()));
  std::vector<EncodedRow> rows(pieces.size());
  for (size_t i = 0; i < pieces.size(); ++i) {
    rows[i].example.labels = pieces[i];
    rows[i].example.ids = std::move(pieces[i]);
  }
  rows.back().notes = whole.notes;
  return rows;
}

absl::StatusOr<EncodedRow> RowEncoder::EncodeJoined(const PromptAndCompletion& pair) const {
  Transcript transcript{.text = pair.prompt + pair.completion};
  transcript.trained.push_back({pair.prompt.size(), transcript.text.size()});
  EncodedRow row;
  if (pair.completion.empty()) row.notes.insert(Note::kEmptyAnswer);
  ASSIGN_OR_RETURN(row.example, Label(transcript, Framing::kByTokenizer));
  if (options_.train_on == TrainOn::kEverything) row.example.labels = row.example.ids;
  ASSIGN_OR_RETURN(const bool ends, plain_frame_.Complete(*text_, transcript.text, row.example));
  if (!ends) return RefuseEndless();
  return row;
}

absl::StatusOr<std::vector<EncodedRow>> RowEncoder::EncodeChat(Conversation conversation,
                                                               const Json& json) const {
  const auto chosen = text_->TemplateFor(!conversation.tools.is_null());
  RETURN_IF_ERROR(BlameSetting(chosen.status()));
  const ChatTemplate* chat = *chosen;
  if (chat == nullptr) {
    return BlameSetting(BadInput("messages need a chat template, and ",
                                 WhyNoTemplate(options_.use_template), "; ", kGiveATemplate));
  }
  RETURN_IF_ERROR(BlameSetting(chat->frame().trainable));
  if (std::optional<Transcript> joined = JoinFramedPrompt(conversation, chat->frame())) {
    if (options_.train_on == TrainOn::kEverything) joined->trained = {{0, joined->text.size()}};
    return Alone(EncodeTranscript(*joined));
  }
  RETURN_IF_ERROR(RemoveFrames(chat->frame(), json, conversation));
  ASSIGN_OR_RETURN(const std::vector<Transcript> transcripts,
                   TranscribeWithPolyfills(*chat, std::move(conversation), options_.train_on));
  std::vector<EncodedRow> rows;
  for (const Transcript& transcript : transcripts) {
    ASSIGN_OR_RETURN(rows.emplace_back(), EncodeTranscript(transcript));
  }
  return rows;
}

absl::StatusOr<EncodedRow> RowEncoder::EncodeTranscript(const Transcript& transcript) const {
  EncodedRow row{.notes = transcript.notes};
  if (options_.row_kind != RowKind::kAnswer && !transcript.trained.empty()) {
    row.prompt = transcript.text.substr(0, transcript.trained.front().begin);
  }
  ASSIGN_OR_RETURN(row.example, Label(transcript, Framing::kBare));
  if (transcript.lacks_end) {
    if (!text_->end_of_text) return RefuseEndless();
    row.example.ids.push_back(*text_->end_of_text);
    row.example.labels.push_back(*text_->end_of_text);
  }
  return row;
}

// The text is tokenised once, as a whole. A token is trained if any of its bytes is.
absl::StatusOr<Example> RowEncoder::Label(const Transcript& transcript, Framing framing) const {
  ASSIGN_OR_RETURN(
      const std::vector<Token> tokens,
      text_->EncodeUpTo(ExactLengthLimit(options_.max_length), transcript.text, framing));
  Example example;
  auto range = transcript.trained.begin();
  for (const Token& token : tokens) {
    const ByteRange own = OwnBytes(token, transcript.text, text_->tokenizer);
    while (range != transcript.trained.end() && range->end <= own.begin) ++range;
    const bool trained = range != transcript.trained.end() && own.end > range->begin;
    example.ids.push_back(token.id);
    example.labels.push_back(trained ? token.id : kUntrained);
  }
  return example;
}

absl::Status RowEncoder::CheckVocabulary(const Example& example) const {
  const auto refuse = [&](std::string_view what, int32_t id) {
    return BadInput("it has the ", what, " ", id, ", and the model's ids run from 0 to ",
                    model_.vocab_size - 1, "; the model is never resized");
  };
  for (const std::vector<int32_t>* ids : {&example.ids, &example.rejected_ids}) {
    for (const int32_t id : *ids) {
      if (id < 0 || id >= model_.vocab_size) return refuse("token id", id);
    }
  }
  for (const int32_t id : example.labels) {
    if (id != kUntrained && (id < 0 || id >= model_.vocab_size)) return refuse("label", id);
  }
  return absl::OkStatus();
}

}  // namespace traind
