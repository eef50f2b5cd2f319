#include <unistd.h>

#include "absl/strings/strip.h"
#include "common/bytes.h"
#include "common/status_macros.h"
#include "worker/data/prompts/prompt_file.h"
#include "worker/rank/generate/answer_writer.h"
#include "worker/rank/generate/options.h"
#include "worker/rank/generate/prompt_settings.h"

namespace traind::rank {
namespace {

// How much of a file is in memory at once. The sampler runs less than full only at the end of each
// part.
constexpr int64_t kAnswersInMemory = 4096;
constexpr int64_t kPromptTokensInMemory = 1 << 22;

absl::StatusOr<std::string> ReadOnePrompt(const std::optional<std::string>& flag) {
  if (flag && flag != kStandardInput) return *flag;
  ASSIGN_OR_RETURN(const std::string input, flag || !IsTerminal(STDIN_FILENO) ? ReadInput() : "");
  // The line break is echo's or an editor's.
  const std::string_view prompt =
      absl::StripSuffix(absl::StripSuffix(WithoutByteOrderMark(input), "\n"), "\r");
  if (!prompt.empty()) return std::string(prompt);
  return BadInput("--prompt is required, unless --prompts names a file of them, or standard input ",
                  "holds one; see trainctl generate --help");
}

absl::StatusOr<PromptList> ListOnePrompt(const std::string& text, const Answerer& answerer) {
  RETURN_IF_ERROR(At("the prompt", CheckIsText(text)));
  answerer.WarnOfUnusedFormat();
  Conversation conversation;
  conversation.Add("user", answerer.rows().InFormat(text), Turn::kContext);
  ASSIGN_OR_RETURN(const Answerer::Ids ids,
                   answerer.encoder().EncodeTyped(std::move(conversation)));
  RETURN_IF_ERROR(answerer.encoder().CheckFits(ids));
  return PromptList{1, [ids](int64_t) { return ids; }};
}

absl::StatusOr<PromptList> ListPrompts(const Path& path, const Answerer& answerer) {
  ProgressLine progress;
  const auto show = [&](int64_t done, int64_t all) {
    if (!progress.IsDue()) return;
    progress.Show(
        absl::StrCat("checked ", FormatBytes(done), " of ", FormatBytes(all), " of prompts"));
  };
  std::vector<int64_t> lines;
  const auto note_line = [&](int64_t line) { lines.push_back(line); };
  ASSIGN_OR_RETURN(TokenFile read, ReadPromptFile(path, answerer.rows(), answerer.encoder(),
                                                  {show, PrintNote, note_line}));
  const auto file = std::make_shared<TokenFile>(std::move(read));
  return PromptList{file->size(),
                    [file](int64_t row) -> absl::StatusOr<Answerer::Ids> {
                      ASSIGN_OR_RETURN(Example example, file->Read(row));
                      return std::move(example.ids);
                    },
                    std::move(lines)};
}

absl::StatusOr<AnswerFile> OpenOut(const GenerateOptions& options, const PromptList& prompts,
                                   const Answerer& answerer, int64_t time) {
  std::error_code error;
  const Path source = options.prompts.value_or(kStandardInput);
  if (std::filesystem::equivalent(options.out, source == kStandardInput ? "/dev/stdin" : source,
                                  error)) {
    return BadInput("--out ", options.out.native(), " holds the prompts; name another file");
  }
  ASSIGN_OR_RETURN(std::string settings, answerer.HashSettings());
  ASSIGN_OR_RETURN(AnswerFile file,
                   AnswerFile::Open(options.out, std::move(settings), {time, answerer.seed()}));
  if (options.overwrite) return file;
  RETURN_IF_ERROR(file.KeepLines(prompts));
  if (file.lines() > 0) {
    PrintNote(absl::StrCat(options.out.native(), " has ", file.lines(), " of the ", prompts.size,
                           " rows already"));
  }
  return file;
}

absl::Status AnswerAll(const PromptList& prompts, int64_t samples, Answerer& answerer,
                       AnswerWriter& writer) {
  const auto hear = [&](int64_t answer, const engine::Completion& completion) {
    return writer.Hear(answer, completion);
  };
  int64_t row = 0;
  while (row < writer.rows_done()) {
    ASSIGN_OR_RETURN(const Answerer::Ids answered, prompts.read(row++));
    answerer.Skip(answered);
  }
  while (row < prompts.size) {
    std::vector<Answerer::Ids> part;
    int64_t tokens = 0;
    while (row < prompts.size && std::ssize(part) * samples < kAnswersInMemory &&
           tokens < kPromptTokensInMemory) {
      ASSIGN_OR_RETURN(part.emplace_back(), prompts.read(row++));
      tokens += std::ssize(part.back()) * samples;
    }
    writer.Expect(part);
    RETURN_IF_ERROR(answerer.Answer(part, hear));
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status Generate(const GenerateOptions& given) {
  const RunStart start = given.overwrite ? RunStart() : ReadRunStart(given.out);
  GenerateOptions options = given;
  if (!options.sampling.seed) options.sampling.seed = start.seed;
  ASSIGN_OR_RETURN(const std::string text, options.prompts ? "" : ReadOnePrompt(options.prompt));
  ASSIGN_OR_RETURN(const std::unique_ptr<Answerer> answerer, Answerer::Open(options, start.time));
  const absl::StatusOr<PromptList> prompts =
      options.prompts ? ListPrompts(*options.prompts, *answerer) : ListOnePrompt(text, *answerer);
  RETURN_IF_ERROR(WithFlagsAsCures(prompts.status()));
  std::optional<AnswerFile> file;
  if (!options.out.empty()) {
    ASSIGN_OR_RETURN(file, OpenOut(options, *prompts, *answerer, start.time));
    if (file->lines() == prompts->size) return absl::OkStatus();
  }
  RETURN_IF_ERROR(answerer->Load());
  CatchInterrupt();
  AnswerWriter writer(options, *answerer, *prompts, file ? &*file : nullptr);
  return writer.Conclude(AnswerAll(*prompts, options.sampling.samples, *answerer, writer));
}

}  // namespace traind::rank
