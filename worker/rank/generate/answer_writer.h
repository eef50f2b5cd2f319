#ifndef TRAIND_WORKER_RANK_GENERATE_ANSWER_WRITER_H_
#define TRAIND_WORKER_RANK_GENERATE_ANSWER_WRITER_H_

#include <cstdint>
#include <map>
#include <span>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/time/clock.h"
#include "worker/rank/generate/answer_file.h"
#include "worker/rank/generate/answerer.h"
#include "worker/rank/generate/console.h"

namespace traind::rank {

// Writes answers in the order of their rows, each as soon as those before it have ended.
class AnswerWriter {
 public:
  // `file` is null for standard output. The rows that it has are done already.
  AnswerWriter(const GenerateOptions& options, const Answerer& answerer, const PromptList& list,
               AnswerFile* file);

  // The next rows, whose answers Hear counts from 0.
  void Expect(std::span<const Answerer::Ids> prompts);
  absl::Status Hear(int64_t answer, const engine::Completion& completion);
  // Says how the run went, or how far it came before `outcome`.
  absl::Status Conclude(const absl::Status& outcome);

  int64_t rows_done() const { return rows_done_; }

 private:
  enum class Form {
    kJson,
    // Each answer as it grows.
    kStream,
    // Each on one line.
    kLines,
  };

  static Form FormOf(const GenerateOptions& options);
  absl::Status WriteNext();
  absl::Status PrintNext(const engine::Completion& completion);
  void ShowProgress();

  const GenerateOptions& options_;
  const Answerer& answerer_;
  AnswerFile* const file_;
  const Form form_;
  const PromptList& list_;
  const int64_t first_row_;
  int64_t rows_done_;
  // Answers that ran out of tokens, by why.
  std::map<std::string_view, int64_t> cut_;
  int64_t tokens_ = 0;
  const absl::Time start_ = absl::Now();

  std::span<const Answerer::Ids> prompts_;
  // Those that have ended, and the first that has not been written.
  std::vector<engine::Completion> answers_;
  int64_t next_ = 0;
  AnswerPrinter printer_;
  bool is_within_line_ = false;
  ProgressLine progress_;
};

}  // namespace traind::rank

#endif  // TRAIND_WORKER_RANK_GENERATE_ANSWER_WRITER_H_
