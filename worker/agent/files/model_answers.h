#ifndef TRAIND_WORKER_AGENT_FILES_MODEL_ANSWERS_H_
#define TRAIND_WORKER_AGENT_FILES_MODEL_ANSWERS_H_

#include <functional>
#include <future>
#include <map>
#include <string>
#include <vector>

namespace traind::agent {

// Looks at model folders on another thread, since a network mount can stall for longer than the
// worker's lease. Not thread-safe.
class ModelAnswers {
 public:
  // Why the folder cannot be used, or "". A copy may outlive this object.
  using Check = std::function<std::string(const std::string& folder)>;
  using Answers = std::map<std::string, std::string>;

  explicit ModelAnswers(Check check) : check_(std::move(check)) {}

  // The newest answers. While a look is stalled, they are the ones from before it.
  const Answers& Refresh(std::vector<std::string> folders);

 private:
  const Check check_;
  std::future<Answers> pending_;
  Answers answers_;
};

}  // namespace traind::agent

#endif  // TRAIND_WORKER_AGENT_FILES_MODEL_ANSWERS_H_
