#ifndef TRAIND_WORKER_AGENT_PREPARE_PREPARE_EVALUATION_H_
#define TRAIND_WORKER_AGENT_PREPARE_PREPARE_EVALUATION_H_

#include "absl/status/statusor.h"
#include "worker/agent/task_context.h"
#include "worker/data/prepare.h"

// What preparing an evaluation has that preparing to train has not.
namespace traind::agent {

// In a task's folder, where the job has `answer_tokens`.
inline constexpr char kAnswerTokens[] = "answer.tokens";

// The adapter's folder, if the rows are to be read with its tokenizer and template, or else empty.
// An export may rename the end token, so an adapter of this very job must not replace the tokenizer
// that read the job's rows.
Path AdapterTextFolder(TaskContext& context, const Path& model_folder, v1::PreparedJob& job);

// For `train_on: all`, under which nothing in a row says where an answer begins: reads the rows
// again with only their answers labelled. `trained` is what the first reading gave.
absl::Status LabelAnswers(DataRequest request, const ModelConfig& model, DataOptions options,
                          const PreparedData& trained, const ProgressFn& progress,
                          v1::PreparedJob& job);

// Warns where the adapter's model card shows that it may have been trained on the evaluation rows.
void WarnOfTrainedRows(const Path& adapter, v1::PreparedJob& job);

// Sets `answers` and `answer_positions`, from the token files in `folder`.
absl::Status MeasureAnswers(const Path& folder, const ModelConfig& model, v1::PreparedJob& job);

}  // namespace traind::agent

#endif  // TRAIND_WORKER_AGENT_PREPARE_PREPARE_EVALUATION_H_
