#include <unistd.h>

#include <algorithm>
#include <ctime>
#include <iostream>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "common/printable.h"
#include "common/status_macros.h"
#include "worker/data/templates/reasoning.h"
#include "worker/rank/generate/answerer.h"
#include "worker/rank/generate/console.h"
#include "worker/rank/generate/options.h"
#include "worker/rank/generate/prompt_settings.h"

namespace traind::rank {
namespace {

constexpr char kChatHelp[] =
    "/clear starts afresh, /undo takes back the last exchange, and /exit or Ctrl-D leaves.\n"
    "Ctrl-C ends an answer. A line that ends in \\ goes on in the next.\n";

// A path such as /etc/hosts is no command.
bool LooksLikeCommand(std::string_view text) {
  return text.size() > 1 && text[0] == '/' &&
         std::ranges::all_of(text.substr(1), absl::ascii_isalpha);
}

class ChatSession {
 public:
  ChatSession(const AnswerOptions& options, Answerer& answerer)
      : prints_json_(options.json || options.sampling.logprobs), answerer_(answerer) {}

  absl::Status Run() {
    if (has_person_) std::cerr << kChatHelp;
    while (true) {
      const absl::StatusOr<std::optional<std::string>> message = ReadMessage();
      if (has_person_ && (!message.ok() || !*message)) std::cerr << "\n";
      if (has_person_ && absl::IsCancelled(message.status())) {
        PrintNote("(Ctrl-D or /exit leaves)");
        continue;
      }
      RETURN_IF_ERROR(message.status());
      if (!*message) return absl::OkStatus();
      const std::string_view word = absl::StripAsciiWhitespace(**message);
      if (word == "/exit" || word == "/quit" || word == "/bye") return absl::OkStatus();
      if (word.empty()) continue;
      const absl::Status status = LooksLikeCommand(word) ? Obey(word) : Answer(**message);
      if (status.ok()) continue;
      // A person can try again, but a script's later lines count on this one.
      if (!has_person_ || !(absl::IsInvalidArgument(status) || absl::IsResourceExhausted(status))) {
        return At(absl::StrCat("line ", line_), status);
      }
      std::cerr << "error: " << PrintableLines(status.message()) << "\n";
    }
  }

 private:
  absl::StatusOr<std::optional<std::string>> ReadMessage() {
    std::optional<std::string> message;
    while (true) {
      ASSIGN_OR_RETURN(const std::optional<std::string> line, ReadInputLine(!has_person_ ? ""
                                                                            : message    ? ". "
                                                                                         : "> "));
      if (!line) return message;
      message =
          absl::StrCat(message.value_or(""), ++line_ == 1 ? WithoutByteOrderMark(*line) : *line);
      if (!line->ends_with('\\')) return message;
      message->back() = '\n';
    }
  }

  absl::Status Obey(std::string_view command) {
    if (command == "/help") {
      std::cerr << kChatHelp;
      return absl::OkStatus();
    }
    if (command != "/clear" && command != "/undo") {
      return BadInput(command, " is no command; those are /clear, /undo, /help and /exit");
    }
    history_.resize(command == "/undo" && !history_.empty() ? history_.size() - 2 : 0);
    if (has_person_) PrintNote(history_.empty() ? "(the conversation is empty)" : "(taken back)");
    return absl::OkStatus();
  }

  absl::StatusOr<Answerer::Ids> PromptFor(const Json& question) const {
    Conversation conversation{.messages = history_};
    conversation.messages.push_back(question);
    conversation.turns.resize(conversation.messages.size(), Turn::kContext);
    conversation.written.resize(conversation.messages.size());
    const absl::StatusOr<Answerer::Ids> prompt =
        answerer_.encoder().EncodeTyped(std::move(conversation));
    RETURN_IF_ERROR(WithFlagsAsCures(prompt.status()));
    if (!history_.empty() && std::ssize(*prompt) >= answerer_.context()) {
      return BadInput("the model's context (", answerer_.context(), " tokens) is full, so this ",
                      "message was not sent; /clear starts afresh, and /undo makes room");
    }
    RETURN_IF_ERROR(answerer_.encoder().CheckFits(*prompt));
    return prompt;
  }

  absl::Status Answer(const std::string& text) {
    CatchInterrupt();
    RETURN_IF_ERROR(CheckIsText(text));
    const Json question = MakeMessage("user", answerer_.rows().InFormat(text));
    ASSIGN_OR_RETURN(const Answerer::Ids prompt, PromptFor(question));
    engine::Completion answer;
    AnswerPrinter printer;
    const auto hear = [&](int64_t, const engine::Completion& completion) -> absl::Status {
      answer = completion;
      if (!prints_json_) {
        ASSIGN_OR_RETURN(const std::string shown, answerer_.Show(prompt, answer));
        RETURN_IF_ERROR(printer.Update(shown));
      }
      return CheckInterrupt();
    };
    const absl::Status outcome = answerer_.Answer({&prompt, 1}, hear);
    if (!absl::IsCancelled(outcome)) RETURN_IF_ERROR(outcome);
    ASSIGN_OR_RETURN(const Json line, answerer_.LineOf(prompt, {&answer, 1}));
    RETURN_IF_ERROR(prints_json_ ? PrintResult(JsonLine(line)) : printer.Finish(""));
    answerer_.ExplainCut(answer);
    ASSIGN_OR_RETURN(Json message, MessageOf(prompt, line));
    history_.insert(history_.end(), {question, std::move(message)});
    return absl::OkStatus();
  }

  // The template decides how much of an answer's reasoning the later turns see.
  absl::StatusOr<Json> MessageOf(const Answerer::Ids& prompt, const Json& line) const {
    const std::string text = line.at("text").get<std::string>();
    if (!line.contains("reply")) return MakeMessage("assistant", text);
    Json message = MakeMessage("assistant", line.at("reply").get<std::string>());
    const std::string reasoning = line.at("reasoning").get<std::string>();
    if (answerer_.encoder().text_model().chat_template->capabilities().channels) {
      if (!reasoning.empty()) message["reasoning_content"] = reasoning;
      return message;
    }
    // Templates look for the end of a think block, which an answer that was cut off lacks.
    ASSIGN_OR_RETURN(const AnswerText reading, answerer_.ReadingOf(prompt));
    std::string whole = reading.Shown(text, /*is_growing=*/false);
    if (!absl::StrContains(whole, kThinkEnd)) absl::StrAppend(&whole, "\n", kThinkEnd, "\n\n");
    return MakeMessage("assistant", whole);
  }

  const bool has_person_ = IsTerminal(STDIN_FILENO);
  const bool prints_json_;
  Answerer& answerer_;
  // Questions and their answers, in turn.
  std::vector<Json> history_;
  int64_t line_ = 0;
};

}  // namespace

absl::Status Chat(const AnswerOptions& options) {
  ASSIGN_OR_RETURN(const std::unique_ptr<Answerer> answerer,
                   Answerer::Open(options, std::time(nullptr)));
  if (!answerer->encoder().text_model().chat_template) {
    return WithFlagsAsCures(RefuseWithoutTemplate("a conversation needs"));
  }
  answerer->WarnOfUnusedFormat();
  RETURN_IF_ERROR(answerer->Load());
  return ChatSession(options, *answerer).Run();
}

}  // namespace traind::rank
