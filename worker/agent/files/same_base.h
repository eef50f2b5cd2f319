#ifndef TRAIND_WORKER_AGENT_FILES_SAME_BASE_H_
#define TRAIND_WORKER_AGENT_FILES_SAME_BASE_H_

#include <string>

#include "absl/status/statusor.h"
#include "worker/agent/task_context.h"

// Whether a job's base stays what it was: within a task by the stamp of its files, and between
// tasks, which may run on different workers, by their contents.
namespace traind::agent {

// Notices any write to the task's model after it was made. Only a local folder can change, since
// the others are pinned to a revision.
class BaseWatch {
 public:
  // Watches nothing.
  BaseWatch() = default;
  explicit BaseWatch(const TaskContext& context);

  bool HasChanged() const;
  // For the end of a first reading. The error is one that a retry mends.
  absl::Status CheckReadWhole() const;

 private:
  Path folder_;
  std::string stamp_;
};

// Of the files that hold a model's weights. They are read again only once their stamp has changed.
// An evaluation is too short for that, and hashes a sample of every tensor.
absl::StatusOr<std::string> HashWeights(const TaskContext& context, const ModelFolder& model);

// That the model's config and tokenizer are those of `prepared`.
absl::Status CheckSameText(const TaskContext& context, const ModelFolder& model,
                           const v1::PreparedJob& prepared);
// The same for its weights, where `prepared` has their hash.
absl::Status CheckSameWeights(const TaskContext& context, const ModelFolder& model,
                              const v1::PreparedJob& prepared);

// Records the check as failed, and gives `cause` as bad input.
absl::Status FailCheck(const TaskContext& context, std::string_view check, std::string_view cause);

}  // namespace traind::agent

#endif  // TRAIND_WORKER_AGENT_FILES_SAME_BASE_H_
