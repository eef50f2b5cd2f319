#include "worker/data/row_encoder.h"

#include "absl/strings/ascii.h"
#include "common/status_macros.h"
#include "worker/data/report/setting_fault.h"
#include "worker/data/templates/framed_rows.h"
#include "worker/data/templates/polyfills.h"
#include "worker/data/text/long_text.h"

namespace traind {
namespace {

std::string_view ReadingOf(RowFormat format, bool has_template) {
  switch (format) {
    case RowFormat::kIds:
      return "token ids, as they are";
    case RowFormat::kMessages:
      return "messages, through the chat template";
    case RowFormat::kPair:
      return has_template ? "prompt and completion, as a user and an assistant turn"
                          : "prompt and completion, joined as they stand, with no template";
    case RowFormat::kText:
      return "text, with every token trained";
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
  const uint64_t fingerprint = FingerprintOf(row);
  ASSIGN_OR_RETURN(std::vector<EncodedRow> pieces, EncodeRow(row, json));
  for (EncodedRow& piece : pieces) {
    RETURN_IF_ERROR(CheckVocabulary(piece.example));
    piece.reading = ReadingOf(row.format, piece.is_text && text_->chat_template);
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

absl::StatusOr<std::vector<EncodedRow>> RowEncoder::EncodeRow(Row& row, const Json& json) {
  if (auto* sequences = std::get_if<std::vector<Example>>(&row.content)) {
    std::vector<EncodedRow> rows;
    for (Example& ids : *sequences) rows.push_back({.example = std::move(ids), .is_text = false});
    return rows;
  }
  std::call_once(opening_, [this] { opened_ = OpenTextModel(); });
  RETURN_IF_ERROR(opened_);
  if (const auto* plain = std::get_if<PlainText>(&row.content)) return EncodeText(plain->text);
  const auto* pair = std::get_if<PromptAndCompletion>(&row.content);
  if (pair == nullptr) return EncodeChat(std::get<Conversation>(std::move(row.content)), json);
  if (!text_->chat_template) {
    RETURN_IF_ERROR(BlameSetting(CheckJoinable(*pair, row.format, options_.use_template)));
    return Alone(EncodeJoined(*pair));
  }
  Conversation conversation;
  conversation.Add("user", pair->prompt, Turn::kContext);
  conversation.Add("assistant", pair->completion, Turn::kAnswer);
  return EncodeChat(std::move(conversation), json);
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
  for (const int32_t id : example.ids) {
    if (id < 0 || id >= model_.vocab_size) return refuse("token id", id);
  }
  for (const int32_t id : example.labels) {
    if (id != kUntrained && (id < 0 || id >= model_.vocab_size)) return refuse("label", id);
  }
  return absl::OkStatus();
}

}  // namespace traind
