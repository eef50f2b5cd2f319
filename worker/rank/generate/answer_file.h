#ifndef TRAIND_WORKER_RANK_GENERATE_ANSWER_FILE_H_
#define TRAIND_WORKER_RANK_GENERATE_ANSWER_FILE_H_

#include <cstdint>
#include <ctime>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "common/file.h"
#include "model/json.h"

namespace traind::rank {

// The prompts of one run, in order.
struct PromptList {
  int64_t size = 0;
  std::function<absl::StatusOr<std::vector<int32_t>>(int64_t row)> read;
  // Where each lies in its file; empty without one.
  std::vector<int64_t> lines;
};

// What a run chooses for itself, and one that goes on with its file must repeat.
struct RunStart {
  // In Unix seconds. Some templates print the date.
  int64_t time = std::time(nullptr);
  std::optional<int64_t> seed;
};

// That of the run which began the file; or a new one, where the file does not say.
RunStart ReadRunStart(const Path& path);

// The file of --out, with a line of JSON for each row. Each line has its prompt's ids and a hash of
// the settings, so the file alone shows whether a run may go on with it.
class AnswerFile {
 public:
  // Locks the file, and changes nothing that it holds before the first Append.
  static absl::StatusOr<AnswerFile> Open(const Path& path, std::string settings, RunStart start);

  // Without this call the file starts anew. Its lines must answer the first of `prompts`. A last
  // one that was cut short is dropped.
  absl::Status KeepLines(const PromptList& prompts);
  int64_t lines() const { return lines_; }

  absl::Status Append(const Json& line, const PromptList& prompts);
  absl::Status Sync() { return file_.Sync(); }

 private:
  AnswerFile(File file, std::string settings, RunStart start)
      : file_(std::move(file)), settings_(std::move(settings)), start_(start) {}

  // Empty where the line answers the next of `prompts`.
  absl::StatusOr<std::string> FaultOf(const std::string& text, const PromptList& prompts) const;

  File file_;
  std::string settings_;
  RunStart start_;
  int64_t lines_ = 0;
  // Where the kept lines end, until the file has been cut there.
  std::optional<int64_t> kept_bytes_ = 0;
};

}  // namespace traind::rank

#endif  // TRAIND_WORKER_RANK_GENERATE_ANSWER_FILE_H_
