#include "worker/agent/files/model_answers.h"

#include <chrono>
#include <thread>

namespace traind::agent {
namespace {

constexpr std::chrono::milliseconds kPatience(100);

}  // namespace

const ModelAnswers::Answers& ModelAnswers::Refresh(std::vector<std::string> folders) {
  if (!pending_.valid()) {
    if (folders.empty()) return answers_ = {};
    std::packaged_task look([check = check_, folders = std::move(folders)] {
      Answers answers;
      for (const std::string& folder : folders) answers[folder] = check(folder);
      return answers;
    });
    pending_ = look.get_future();
    std::thread(std::move(look)).detach();
  }
  if (pending_.wait_for(kPatience) == std::future_status::ready) answers_ = pending_.get();
  return answers_;
}

}  // namespace traind::agent
