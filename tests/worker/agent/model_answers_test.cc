#include "worker/agent/files/model_answers.h"

#include <memory>

#include "absl/synchronization/notification.h"
#include "tests/support/testing.h"

namespace traind::agent {
namespace {

using testing::ElementsAre;
using testing::Pair;

TEST(ModelAnswersTest, AStalledMountLeavesTheEarlierAnswers) {
  const auto mount_is_back = std::make_shared<absl::Notification>();
  ModelAnswers answers([mount_is_back](const std::string& folder) {
    if (folder == "/mount") mount_is_back->WaitForNotification();
    return "no " + folder;
  });
  while (answers.Refresh({"/local"}).empty()) {
  }
  EXPECT_THAT(answers.Refresh({"/local", "/mount"}), ElementsAre(Pair("/local", "no /local")));
  mount_is_back->Notify();
  while (answers.Refresh({"/local", "/mount"}).size() < 2) {
  }
  EXPECT_THAT(answers.Refresh({}), testing::IsEmpty());
}

}  // namespace
}  // namespace traind::agent
