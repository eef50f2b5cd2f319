#ifndef TRAIND_WORKER_AGENT_PREPARE_PREPARE_ROWS_H_
#define TRAIND_WORKER_AGENT_PREPARE_PREPARE_ROWS_H_

#include "absl/status/status.h"
#include "worker/agent/prepare/eval_rows.h"
#include "worker/agent/task_context.h"

namespace traind::agent {

// Within the task's folder.
inline constexpr char kTrainTokens[] = "train.tokens";
inline constexpr char kEvalTokens[] = "eval.tokens";

// Does all that needs the job's rows or its tokenizer: it writes the token files, and gives `job`
// the reports on them, their warnings and the tokens of the sample prompts.
absl::Status PrepareRows(TaskContext& context, const ModelFolder& model, EvalRows& eval_rows,
                         v1::PreparedJob& job);

}  // namespace traind::agent

#endif  // TRAIND_WORKER_AGENT_PREPARE_PREPARE_ROWS_H_
