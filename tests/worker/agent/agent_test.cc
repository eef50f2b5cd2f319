#include <csignal>

#include "common/printable.h"
#include "tests/support/testing.h"
#include "worker/agent/files/model_access.h"
#include "worker/agent/files/scratch.h"
#include "worker/agent/outbox.h"
#include "worker/agent/ranks/process.h"

namespace traind::agent {
namespace {

namespace fs = std::filesystem;
using testing::ElementsAre;

v1::TaskUpdate Warning(const std::string& text) {
  v1::TaskUpdate update;
  update.set_warning(text);
  return update;
}

TEST(OutboxTest, ABatchIsSentAgainUnchangedUntilItIsAcknowledged) {
  std::vector<std::string> tries;
  std::string delivered;
  Outbox outbox("task", [&](v1::ReportRequest& request, const std::stop_token&) {
    tries.push_back(request.SerializeAsString());
    if (tries.size() == 1) return absl::UnavailableError("down");
    for (const v1::TaskUpdate& update : request.updates()) delivered += update.warning();
    return absl::OkStatus();
  });
  for (const char* text : {"a", "b", "c"}) outbox.Post(Warning(text));
  outbox.Flush();
  EXPECT_EQ(delivered, "abc");
  EXPECT_EQ(tries[0], tries[1]);
}

TEST(OutboxTest, ATaskThatIsOverSendsNoMore) {
  int calls = 0;
  Outbox outbox("task", [&](v1::ReportRequest&, const std::stop_token&) {
    ++calls;
    return absl::FailedPreconditionError("over");
  });
  for (int round = 0; round < 2; ++round) {
    outbox.Post(Warning("a"));
    outbox.Flush();
  }
  EXPECT_EQ(calls, 1);
}

TEST(ModelAccessTest, OnlyHubModelsAndFoldersUnderARootAreAllowed) {
  const TempFolder folder;
  for (const char* name : {"root/model", "root2/model"}) ASSERT_OK(CreateFolders(folder / name));
  fs::create_directory_symlink(folder / "root2/model", folder / "root/link");
  const ModelAccess access = Must(ModelAccess::Create({folder / "root/"}, "w"));
  EXPECT_OK(access.Check("owner/name"));
  EXPECT_OK(access.Check(folder / "root/model"));
  for (const char* name : {"root2/model", "root/../root2/model", "root/link", "root2/missing"}) {
    EXPECT_THAT(access.Check(folder / name), IsBadInput("not under a --model-root of worker w"));
  }
  EXPECT_THAT(access.Check(folder / "root/missing"), IsBadInput("does not exist on worker w"));
  EXPECT_THAT(access.Check("../model"), IsBadInput("neither a hub id"));
  EXPECT_FALSE(Must(ModelAccess::Create({}, "w")).Check(folder / "root/model").ok());
  EXPECT_OK(Must(ModelAccess::Create({"/"}, "w")).Check(folder / "root/model"));
}

TEST(ProcessTest, OutputComesByLineAndASignalIsNamedButSigtermIsBlocked) {
  const auto process = Must(
      Process::Start({"/bin/sh", "-c", "echo $WORD; printf rest >&2; kill -TERM $$; kill -KILL $$"},
                     {{"WORD", "first"}}));
  std::vector<std::string> lines;
  process->ReadLines([&](std::string_view line) { lines.emplace_back(line); });
  EXPECT_THAT(lines, ElementsAre("first", "rest"));
  EXPECT_EQ(process->AwaitExit().Describe(), "was killed by signal 9 (SIGKILL)");
}

TEST(ProcessTest, NothingIsLeftOfADroppedProcess) {
  const pid_t pid = Must(Process::Start({"/bin/sleep", "600"}, {}))->pid();
  EXPECT_NE(kill(pid, 0), 0);
}

TEST(ScratchTest, ANewWorkerRemovesWhatADeadOneLeftAndNothingElse) {
  const TempFolder folder;
  const auto live = Must(Scratch::Create(folder.path()));
  fs::copy(live->path(), folder / "traind-scratch-dead");
  ASSERT_OK(CreateFolders(folder / "traind-scratch-notes"));
  const Path next = Must(Scratch::Create(folder.path()))->path();
  EXPECT_TRUE(fs::exists(live->path()));
  EXPECT_TRUE(fs::exists(folder / "traind-scratch-notes"));
  EXPECT_FALSE(fs::exists(folder / "traind-scratch-dead"));
  EXPECT_FALSE(fs::exists(next));
}

TEST(PrintableTest, AnyBytesBecomeOneLineOfValidText) {
  EXPECT_EQ(Printable("é 字 😀"), "é 字 😀");
  EXPECT_EQ(Printable("a\n\x1b[2J\xff\xc0\x80\xed\xa0\x80\xe5"),
            R"(a\n\x1b[2J\xff\xc0\x80\xed\xa0\x80\xe5)");
}

}  // namespace
}  // namespace traind::agent
