#include "worker/data/transcript.h"

#include <algorithm>

#include "common/status_macros.h"
#include "worker/data/losses.h"

namespace traind {
namespace {

constexpr size_t kNowhere = std::string_view::npos;
using enum ChatTemplate::Ending;

int CountOf(std::string_view marker, std::string_view text) {
  int count = 0;
  for (size_t at = text.find(marker); at != kNowhere; at = text.find(marker, at + marker.size())) {
    ++count;
  }
  return count;
}

absl::Status RefuseRewriting() {
  return BadInput("the chat template rewrites this turn once others follow it; end the row here, ",
                  "or give the message \"weight\": 0");
}

class AnswerFinder {
 public:
  AnswerFinder(const ChatTemplate& chat, const Conversation& conversation, Transcript& transcript)
      : chat_(chat), conversation_(conversation), transcript_(transcript), text_(transcript.text) {}

  absl::StatusOr<ByteRange> Find(size_t index) {
    const bool is_last = index + 1 == conversation_.messages.size();
    ASSIGN_OR_RETURN(const std::string through,
                     is_last ? transcript_.text : Render(index + 1, kAsGiven));
    ASSIGN_OR_RETURN(const std::string prompt, PromptFor(index, through));
    const std::string_view turn = std::string_view(through).substr(prompt.size());
    const std::string_view answer =
        turn.substr(0, LengthThroughEnd(index, turn).value_or(turn.size()));

    if (!text_.starts_with(prompt)) return FindMoved(answer);
    const std::string_view rest = text_.substr(prompt.size());
    // A reasoning template prints an earlier turn otherwise than a last one.
    const std::optional<size_t> length =
        rest.starts_with(answer) ? answer.size() : LengthThroughEnd(index, rest);
    if (!length) return RefuseRewriting();
    return ByteRange{prompt.size(), prompt.size() + *length};
  }

 private:
  absl::StatusOr<std::string> Render(size_t count, ChatTemplate::Ending ending) const {
    return chat_.Render(std::span(conversation_.messages).first(count), conversation_.tools,
                        ending);
  }

  // What precedes the answer in `through`, the conversation up to and including it.
  absl::StatusOr<std::string> PromptFor(size_t index, const std::string& through) {
    if (index > 0) {
      ASSIGN_OR_RETURN(std::string prompt, Render(index, kOpenAnAnswer));
      if (through.starts_with(prompt)) return prompt;
      transcript_.notes.insert(Note::kContextDiffers);
    }
    std::vector<Json> probe(conversation_.messages.begin(), conversation_.messages.begin() + index);
    probe.push_back(MakeMessage("assistant", kProbeText));
    ASSIGN_OR_RETURN(std::string opening, chat_.Render(probe, conversation_.tools, kAsGiven));
    opening.resize(std::min(opening.size(), opening.rfind(kProbeText)));
    if (through.starts_with(opening)) return opening;
    return BadInput("the chat template prints what precedes this answer otherwise than its prompt");
  }

  // The length of the answer that `text` starts with, past any end tokens that the message quotes.
  std::optional<size_t> LengthThroughEnd(size_t index, std::string_view text) const {
    if (!chat_.end_of_turn()) return std::nullopt;
    const std::string& marker = chat_.end_of_turn()->text;
    size_t end = 0;
    for (int left = CountOf(marker, CompactJson(conversation_.messages[index])); left >= 0;
         --left) {
      end = text.find(marker, end);
      if (end == kNowhere) return std::nullopt;
      end += marker.size();
    }
    return end;
  }

  // Later turns changed what precedes the answer, as when tools move to the last user's turn.
  absl::StatusOr<ByteRange> FindMoved(std::string_view answer) {
    const size_t from = transcript_.answers.empty() ? 0 : transcript_.answers.back().end;
    const size_t begin = text_.find(answer, from);
    if (begin == kNowhere || !chat_.end_of_turn()) return RefuseRewriting();
    transcript_.notes.insert(Note::kContextDiffers);
    return ByteRange{begin, begin + answer.size()};
  }

  const ChatTemplate& chat_;
  const Conversation& conversation_;
  Transcript& transcript_;
  const std::string_view text_;
};

absl::Status AddAnswer(const ChatTemplate& chat, const Conversation& conversation, size_t index,
                       Transcript& transcript) {
  ASSIGN_OR_RETURN(const ByteRange range, AnswerFinder(chat, conversation, transcript).Find(index));
  transcript.answers.push_back(range);
  const bool is_final = std::none_of(conversation.trained.begin() + index + 1,
                                     conversation.trained.end(), std::identity());
  return CheckAnswerIsKept(
      conversation.messages[index],
      std::string_view(transcript.text).substr(range.begin, range.end - range.begin), is_final,
      transcript.notes);
}

}  // namespace

absl::StatusOr<Transcript> Transcribe(const ChatTemplate& chat, const Conversation& conversation) {
  Transcript transcript;
  if (std::ranges::count(conversation.trained, true) == 0) return transcript;
  ASSIGN_OR_RETURN(transcript.text,
                   chat.Render(conversation.messages, conversation.tools, kAsGiven));
  RETURN_IF_ERROR(CheckToolsAreKept(conversation.tools, transcript.text));
  for (size_t i = 0; i < conversation.messages.size(); ++i) {
    RETURN_IF_ERROR(At(absl::StrCat("message ", i + 1),
                       conversation.trained[i]
                           ? AddAnswer(chat, conversation, i, transcript)
                           : CheckContextIsKept(chat, conversation, i, transcript.text)));
  }
  if (!chat.end_of_turn()) transcript.notes.insert(Note::kNoEndToken);
  return transcript;
}

}  // namespace traind
