#include "worker/data/row_encoder.h"

#include "absl/strings/ascii.h"
#include "common/status_macros.h"

namespace traind {

absl::StatusOr<EncodedRow> RowEncoder::Encode(std::string_view line) {
  ASSIGN_OR_RETURN(Row row, parser_.Parse(line));
  ASSIGN_OR_RETURN(EncodedRow encoded, EncodeRow(std::move(row)));
  RETURN_IF_ERROR(CheckVocabulary(encoded.example));
  return encoded;
}

absl::Status RowEncoder::OpenTextModel() {
  ASSIGN_OR_RETURN(text_, TextModel::Open(options_.model_folder, options_.use_template,
                                          options_.custom_template, options_.now));
  return absl::OkStatus();
}

absl::StatusOr<EncodedRow> RowEncoder::EncodeRow(Row row) {
  if (auto* ids = std::get_if<Example>(&row)) {
    return EncodedRow{std::move(*ids), "token ids, as they are", /*is_text=*/false};
  }
  std::call_once(opening_, [this] { opened_ = OpenTextModel(); });
  RETURN_IF_ERROR(opened_);
  if (const auto* pair = std::get_if<PromptAndCompletion>(&row)) return EncodePair(*pair);
  if (const auto* conversation = std::get_if<Conversation>(&row)) {
    return EncodeChat(*conversation, "messages, through the chat template");
  }
  constexpr std::string_view kReading = "text, with every token trained";
  const std::string& text = std::get<PlainText>(row).text;
  if (absl::StripAsciiWhitespace(text).empty()) return EncodedRow{.reading = kReading};
  ASSIGN_OR_RETURN(EncodedRow encoded, EncodePlain({.text = text}, kReading));
  encoded.example.labels = encoded.example.ids;
  return encoded;
}

absl::StatusOr<EncodedRow> RowEncoder::EncodePair(const PromptAndCompletion& pair) const {
  if (text_->chat_template) {
    const Conversation conversation{
        .messages = {MakeMessage("user", pair.prompt), MakeMessage("assistant", pair.completion)},
        .trained = {false, true}};
    return EncodeChat(conversation, "prompt and completion, as a user and an assistant turn");
  }
  Transcript transcript{.text = pair.prompt + pair.completion};
  transcript.answers.push_back({pair.prompt.size(), transcript.text.size()});
  if (pair.completion.empty()) transcript.notes.insert(Note::kEmptyAnswer);
  return EncodePlain(transcript, "prompt and completion, joined as they stand, with no template");
}

absl::StatusOr<EncodedRow> RowEncoder::EncodeChat(const Conversation& conversation,
                                                  std::string_view reading) const {
  if (!text_->chat_template) {
    return BadInput("messages need a chat template, and ",
                    options_.use_template ? "the model has none" : "data.template is none",
                    "; give a .jinja file as data.template, or use an instruction-tuned model");
  }
  ASSIGN_OR_RETURN(const Transcript transcript, Transcribe(*text_->chat_template, conversation));
  ASSIGN_OR_RETURN(Example example, Label(transcript, Framing::kBare));
  return EncodedRow{.example = std::move(example), .reading = reading, .notes = transcript.notes};
}

// With no template to do it, the end token is added here, and trained so that the model stops.
absl::StatusOr<EncodedRow> RowEncoder::EncodePlain(const Transcript& transcript,
                                                   std::string_view reading) const {
  EncodedRow row{.reading = reading, .notes = transcript.notes};
  ASSIGN_OR_RETURN(row.example, Label(transcript, Framing::kByTokenizer));
  auto& [ids, labels] = row.example;
  if (!text_->end_of_text) {
    row.notes.insert(Note::kNoEndToken);
    return row;
  }
  if (ids.empty() || ids.back() != *text_->end_of_text) ids.push_back(*text_->end_of_text);
  labels.resize(ids.size());
  labels.back() = ids.back();
  return row;
}

// The text is tokenised once, as a whole. A token is trained if any of its bytes is in an answer.
absl::StatusOr<Example> RowEncoder::Label(const Transcript& transcript, Framing framing) const {
  ASSIGN_OR_RETURN(const std::vector<Token> tokens, EncodeEnough(transcript.text, framing));
  Example example;
  auto answer = transcript.answers.begin();
  for (const Token& token : tokens) {
    while (answer != transcript.answers.end() && answer->end <= token.begin) ++answer;
    const bool trained = answer != transcript.answers.end() && token.end > answer->begin;
    example.ids.push_back(token.id);
    example.labels.push_back(trained ? token.id : kUntrained);
  }
  return example;
}

// Tokenising takes a hundred times a text's size in memory, so a huge row is judged by its start.
absl::StatusOr<std::vector<Token>> RowEncoder::EncodeEnough(std::string_view text,
                                                            Framing framing) const {
  constexpr int64_t kBytesPerToken = 8;
  const int64_t limit = ExactLengthLimit(options_.max_length);
  for (size_t size = kBytesPerToken * limit; size < text.size(); size *= 2) {
    while ((text[size] & 0xc0) == 0x80) --size;  // Inside a character.
    ASSIGN_OR_RETURN(std::vector<Token> tokens, text_->Encode(text.substr(0, size), framing));
    if (std::ssize(tokens) > limit) return tokens;
  }
  return text_->Encode(text, framing);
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
