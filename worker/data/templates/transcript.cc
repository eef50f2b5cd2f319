#include "worker/data/templates/transcript.h"

#include <algorithm>

#include "common/status_macros.h"
#include "worker/data/templates/losses.h"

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

// Finds a conversation's answers in its text, in order.
class AnswerFinder {
 public:
  AnswerFinder(const ChatTemplate& chat, const Conversation& conversation, Notes& notes)
      : chat_(chat), conversation_(conversation), notes_(notes) {}

  // Most rows end on their only answer, so its prompt comes along with the text.
  absl::Status RenderWhole() {
    if (conversation_.turns.back() == Turn::kContext) {
      ASSIGN_OR_RETURN(whole_.text,
                       chat_.Render(conversation_.messages, conversation_.tools, kAsGiven));
    } else {
      ASSIGN_OR_RETURN(whole_, chat_.RenderTurn(conversation_.messages, conversation_.tools));
    }
    text_ = whole_.text;
    return absl::OkStatus();
  }

  std::string_view text() const { return text_; }

  absl::StatusOr<ByteRange> Find(size_t index) {
    ChatTemplate::RenderedTurn earlier;
    const bool is_last = index + 1 == conversation_.messages.size();
    if (!is_last) {
      ASSIGN_OR_RETURN(earlier, chat_.RenderTurn(std::span(conversation_.messages).first(index + 1),
                                                 conversation_.tools));
    }
    ASSIGN_OR_RETURN(const ByteRange range, Locate(index, is_last ? whole_ : earlier));
    passed_ = range.end;
    return range;
  }

 private:
  absl::StatusOr<ByteRange> Locate(size_t index, const ChatTemplate::RenderedTurn& through) {
    ASSIGN_OR_RETURN(const std::string prompt, PromptFor(index, through));
    const std::string_view turn = std::string_view(through.text).substr(prompt.size());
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

  // What precedes the answer in `through`, the conversation up to and including it.
  absl::StatusOr<std::string> PromptFor(size_t index, const ChatTemplate::RenderedTurn& through) {
    if (index > 0) {
      if (!through.prompt.ok() || through.text.starts_with(*through.prompt)) return through.prompt;
      notes_.insert(Note::kContextDiffers);
    }
    std::vector<Json> probe(conversation_.messages.begin(), conversation_.messages.begin() + index);
    probe.push_back(MakeMessage("assistant", kProbeText));
    ASSIGN_OR_RETURN(std::string opening, chat_.Render(probe, conversation_.tools, kAsGiven));
    opening.resize(std::min(opening.size(), opening.rfind(kProbeText)));
    if (through.text.starts_with(opening)) return opening;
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
    const size_t begin = text_.find(answer, passed_);
    if (begin == kNowhere || !chat_.end_of_turn()) return RefuseRewriting();
    notes_.insert(Note::kContextDiffers);
    return ByteRange{begin, begin + answer.size()};
  }

  const ChatTemplate& chat_;
  const Conversation& conversation_;
  Notes& notes_;
  ChatTemplate::RenderedTurn whole_;
  std::string_view text_;
  // Where the latest answer that was found ends.
  size_t passed_ = 0;
};

class Transcriber {
 public:
  Transcriber(const ChatTemplate& chat, const Conversation& conversation, TrainOn train_on)
      : chat_(chat),
        conversation_(conversation),
        train_on_(train_on),
        finder_(chat, conversation, transcript_.notes) {}

  absl::StatusOr<Transcript> Run() && {
    const std::vector<Turn>& turns = conversation_.turns;
    if (const absl::Status rendered = finder_.RenderWhole(); !rendered.ok()) {
      return ExplainRefusal(chat_, conversation_, rendered);
    }
    RETURN_IF_ERROR(CheckToolsAreKept(conversation_.tools, finder_.text()));
    RETURN_IF_ERROR(CheckMessagesAreKept(chat_, conversation_, finder_.text()));
    if (train_on_ == TrainOn::kEverything) transcript_.trained = {{0, finder_.text().size()}};
    for (auto turn = turns.begin(); turn != turns.end(); ++turn) {
      const size_t index = turn - turns.begin();
      const bool is_final = std::find(turn + 1, turns.end(), Turn::kAnswer) == turns.end();
      const absl::Status added = *turn == Turn::kAnswer  ? AddAnswer(index, is_final)
                                 : *turn == Turn::kMuted ? Mute(index)
                                                         : absl::OkStatus();
      if (!added.ok()) return At(absl::StrCat("message ", index + 1), added);
    }
    if (!chat_.end_of_turn()) transcript_.notes.insert(Note::kNoEndToken);
    transcript_.text = finder_.text();
    return std::move(transcript_);
  }

 private:
  absl::Status AddAnswer(size_t index, bool is_final) {
    std::string_view printed = finder_.text();
    if (train_on_ != TrainOn::kEverything) {
      ASSIGN_OR_RETURN(const ByteRange range, finder_.Find(index));
      transcript_.trained.push_back(range);
      printed = printed.substr(range.begin, range.end - range.begin);
    }
    return CheckAnswerIsKept(conversation_.messages[index], printed, is_final, transcript_.notes);
  }

  // Where everything is trained, an answer of weight 0 is cut out of it.
  absl::Status Mute(size_t index) {
    if (train_on_ != TrainOn::kEverything) return absl::OkStatus();
    ASSIGN_OR_RETURN(const ByteRange range, finder_.Find(index));
    transcript_.trained.back().end = range.begin;
    transcript_.trained.push_back({range.end, finder_.text().size()});
    return absl::OkStatus();
  }

  const ChatTemplate& chat_;
  const Conversation& conversation_;
  const TrainOn train_on_;
  Transcript transcript_;
  AnswerFinder finder_;
};

}  // namespace

absl::StatusOr<Transcript> Transcribe(const ChatTemplate& chat, const Conversation& conversation,
                                      TrainOn train_on) {
  const auto answers = std::ranges::count(conversation.turns, Turn::kAnswer);
  if (conversation.turns.empty() || (answers == 0 && train_on != TrainOn::kEverything)) {
    return Transcript{};
  }
  if (train_on != TrainOn::kLastAnswer || answers == 1) {
    return Transcriber(chat, conversation, train_on).Run();
  }
  Conversation last_only = conversation;
  std::vector<Turn>& turns = last_only.turns;
  std::replace(std::find(turns.rbegin(), turns.rend(), Turn::kAnswer) + 1, turns.rend(),
               Turn::kAnswer, Turn::kContext);
  return Transcriber(chat, last_only, train_on).Run();
}

}  // namespace traind
