#include "worker/rank/generate/answer_file.h"

#include <unistd.h>

#include <fstream>
#include <nlohmann/json.hpp>

#include "common/status_macros.h"
#include "worker/rank/generate/answerer.h"

namespace traind::rank {
namespace {

constexpr std::string_view kLineStart = R"({"settings":")";
constexpr char kNoAnswer[] = "it was not written by generate --out";
constexpr char kOtherSettings[] = "it was answered by another model, or with other sampling flags";

// Whether either starts with the other.
bool StartAlike(std::string_view one, std::string_view other) {
  return one.starts_with(other) || other.starts_with(one);
}

// Before a line is read, since another kind of file may be one huge line.
bool MayBeOurs(const Path& path) {
  std::string start(kLineStart.size(), '\0');
  start.resize(std::ifstream(path).read(start.data(), std::ssize(start)).gcount());
  return StartAlike(start, kLineStart);
}

}  // namespace

RunStart ReadRunStart(const Path& path) {
  RunStart start;
  std::error_code error;
  if (!std::filesystem::is_regular_file(path, error) || !MayBeOurs(path)) return start;
  std::string text;
  std::getline(std::ifstream(path), text);
  const Json line = Json::parse(text, nullptr, /*allow_exceptions=*/false);
  JsonFields fields(line);
  start.time = fields.Integer("start_time", start.time, 0, int64_t{1} << 36);
  if (fields.Find("seed")) start.seed = fields.Integer("seed", 0, 0, INT64_MAX);
  return start;
}

absl::StatusOr<AnswerFile> AnswerFile::Open(const Path& path, std::string settings,
                                            RunStart start) {
  std::error_code error;
  if (std::filesystem::exists(path, error) && !std::filesystem::is_regular_file(path, error)) {
    return BadInput("--out ", path.native(), " is no plain file; name one, such as answers.jsonl");
  }
  if (path.has_parent_path()) CreateFolders(path.parent_path()).IgnoreError();
  absl::StatusOr<File> file = File::OpenToAppend(path);
  if (!file.ok()) return BadInput("--out: ", file.status().message());
  // Some network file systems have no locks.
  if (!file->TryLock().value_or(true)) {
    return BadInput("another run is writing ", path.native(),
                    "; wait for it, or give another --out");
  }
  return AnswerFile(*std::move(file), std::move(settings), start);
}

absl::Status AnswerFile::KeepLines(const PromptList& prompts) {
  const auto refuse = [&](std::string_view fault) {
    return BadInput(file_.path().native(), ": line ", lines_ + 1, ": ", fault,
                    "; give another --out, or add --overwrite to replace the file");
  };
  if (!MayBeOurs(file_.path())) return refuse(kNoAnswer);
  ASSIGN_OR_RETURN(const int64_t size, file_.Size());
  const std::string own_start = absl::StrCat(kLineStart, settings_, "\"");
  std::ifstream lines(file_.path());
  for (std::string text; std::getline(lines, text);) {
    if (!StartAlike(text, own_start)) {
      return refuse(text.starts_with(kLineStart) ? kOtherSettings : kNoAnswer);
    }
    if (lines.eof() && lines_ < prompts.size) return absl::OkStatus();
    ASSIGN_OR_RETURN(const std::string fault, FaultOf(text, prompts));
    if (!fault.empty()) return refuse(fault);
    *kept_bytes_ += std::ssize(text) + 1;
    ++lines_;
  }
  if (kept_bytes_ == size) return absl::OkStatus();
  return absl::DataLossError("cannot read " + file_.path().native());
}

absl::StatusOr<std::string> AnswerFile::FaultOf(const std::string& text,
                                                const PromptList& prompts) const {
  if (lines_ == prompts.size) return absl::StrCat("the prompts end at row ", prompts.size);
  const Json line = Json::parse(text, nullptr, /*allow_exceptions=*/false);
  const Json* ids = FindField(line, "prompt_ids");
  if (ids == nullptr) return "it is damaged";
  ASSIGN_OR_RETURN(const std::vector<int32_t> prompt, prompts.read(lines_));
  if (*ids != Json(prompt))
    return absl::StrCat("it answers another prompt than that of row ", lines_ + 1);
  const Json seed = line.value("seed", Json());
  if (start_.seed && seed != *start_.seed) return "it was sampled with --seed " + CompactJson(seed);
  return "";
}

absl::Status AnswerFile::Append(const Json& line, const PromptList& prompts) {
  if (kept_bytes_ && ::ftruncate(file_.descriptor(), *kept_bytes_) != 0) {
    return absl::ErrnoToStatus(errno, "cannot write " + file_.path().native());
  }
  kept_bytes_.reset();
  Json marked = {{"settings", settings_}, {"start_time", start_.time}};
  if (!prompts.lines.empty()) marked["line"] = prompts.lines[lines_];
  marked.update(line);
  RETURN_IF_ERROR(file_.Append(JsonLine(marked)));
  ++lines_;
  return absl::OkStatus();
}

}  // namespace traind::rank
