#ifndef TRAIND_WORKER_AGENT_PREPARE_EVAL_ROWS_H_
#define TRAIND_WORKER_AGENT_PREPARE_EVAL_ROWS_H_

#include <optional>
#include <vector>

#include "absl/status/status.h"
#include "worker/agent/task_context.h"
#include "worker/data/held_out_writer.h"
#include "worker/data/prepare.h"

namespace traind::agent {

// Keeps what a task needs of its evaluation rows besides their tokens: for a job, the files that
// say which rows it held out, and for a preview or an evaluation, their places.
class EvalRows {
 public:
  explicit EvalRows(const TaskContext& context) : context_(context) {}
  EvalRows(const EvalRows&) = delete;
  EvalRows& operator=(const EvalRows&) = delete;

  // Has `request` report its evaluation rows here, if the task has a use for them.
  absl::Status Follow(DataRequest& request);
  // Fills `held_out`, where a request that was followed held rows out, or `answer_places`.
  absl::Status Upload(v1::PreparedJob& job);
  // One for each row of the token file, as far as the preview goes.
  const std::vector<v1::RowPlace>& places() const { return places_; }

 private:
  void AddPlace(const SourceRow& row);

  const TaskContext& context_;
  std::optional<HeldOutWriter> held_out_;
  std::vector<v1::RowPlace> places_;
};

}  // namespace traind::agent

#endif  // TRAIND_WORKER_AGENT_PREPARE_EVAL_ROWS_H_
