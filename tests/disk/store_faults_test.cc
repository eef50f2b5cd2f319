#include <cerrno>
#include <functional>

#include "common/daemon/log.h"
#include "common/rpc/errors.h"
#include "common/sha256.h"
#include "common/status_macros.h"
#include "server/jobs/events.h"
#include "server/jobs/journal.h"
#include "server/store/blob_store.h"
#include "tests/disk/faulty_disk.h"
#include "tests/support/testing.h"

namespace traind::server {
namespace {

constexpr char kUploaded[] = "the bytes of a checkpoint";
constexpr char kWritten[] = "the bytes of a summary";
constexpr int64_t kEveryCall = kOpen | kRead | kWrite | kSync | kRename | kResize;

void Break(DiskMode mode, const Path& path, int64_t calls, int error, int64_t skip) {
  DiskRule& rule = TheDiskRule();
  rule.path[path.native().copy(rule.path, sizeof rule.path - 1)] = '\0';
  rule.calls = calls;
  rule.error = error;
  rule.skip = skip;
  rule.hits = 0;
  rule.mode = mode;
}

void Heal() { TheDiskRule().mode = DiskMode::kHealthy; }

// A state folder, and the calls of one job's life on it.
class State {
 public:
  explicit State(Path folder) : folder_(std::move(folder)) { record_.job.set_id("job"); }

  absl::Status Open() {
    ASSIGN_OR_RETURN(store_, JobStore::Open(folder_ / "db"));
    ASSIGN_OR_RETURN(blobs_, BlobStore::Open(folder_ / "blobs"));
    journal_ = std::make_unique<Journal>(*store_);
    return absl::OkStatus();
  }

  // As a client does it.
  absl::Status Upload() {
    const std::string_view bytes = kUploaded;
    ASSIGN_OR_RETURN(const v1::StatBlobResponse held, blobs_->Claim(HashOf(bytes)));
    if (!held.complete()) {
      ASSIGN_OR_RETURN(BlobUpload upload,
                       blobs_->StartUpload(HashOf(bytes), std::ssize(bytes), held.size()));
      RETURN_IF_ERROR(upload.Append(bytes.substr(held.size())));
      RETURN_IF_ERROR(upload.Finish());
    }
    kept_.emplace_back(bytes);
    return absl::OkStatus();
  }

  absl::Status Put() {
    RETURN_IF_ERROR(blobs_->Put("x", [](File& file) { return file.Append(kWritten); }).status());
    kept_.emplace_back(kWritten);
    return absl::OkStatus();
  }

  absl::Status Record(v1::Event event) {
    return journal_->Record(record_, {.events = {std::move(event)}});
  }

  std::vector<std::function<absl::Status()>> Life() {
    v1::Event step, checkpoint;
    step.mutable_step()->set_step(1);
    checkpoint.mutable_checkpoint()->mutable_state()->set_sha256(HashOf(kUploaded));
    return {[this] { return Open(); },
            [this] { return Record(StateEvent(v1::JOB_STATE_QUEUED)); },
            [this] { return Record(StateEvent(v1::JOB_STATE_RUNNING)); },
            [this, step] { return Record(step); },
            [this] { return Upload(); },
            [this, checkpoint] { return Record(checkpoint); },
            [this] { return Put(); },
            [this] { return Record(StateEvent(v1::JOB_STATE_SUCCEEDED)); }};
  }

  // Opens the files as a process that was killed now would leave them. `unanswered` events may have
  // been stored although their call failed.
  void ExpectNothingLostInACrash(int unanswered) const {
    const TempFolder copy;
    std::filesystem::copy(folder_, copy.path(), std::filesystem::copy_options::recursive);
    State next(copy.path());
    ASSERT_OK(next.Open());
    for (const std::string& bytes : kept_) {
      EXPECT_EQ(Must(ReadFile(Must(next.blobs_->Read(HashOf(bytes))).path())), bytes);
    }
    if (record_.sequence == 0) return;
    const JobRecord loaded = Must(next.journal_->Load("job"));
    EXPECT_GE(loaded.sequence, record_.sequence);
    EXPECT_LE(loaded.sequence, record_.sequence + unanswered);
    if (loaded.sequence > record_.sequence) return;
    EXPECT_EQ(loaded.job.SerializeAsString(), record_.job.SerializeAsString());
  }

 private:
  static std::string HashOf(std::string_view bytes) { return Sha256().Add(bytes).Finish(); }

  const Path folder_;
  std::unique_ptr<JobStore> store_;
  std::unique_ptr<BlobStore> blobs_;
  std::unique_ptr<Journal> journal_;
  JobRecord record_;
  std::vector<std::string> kept_;
};

// Whether the job's life has that many calls.
bool LiveThroughFault(DiskMode mode, int error, int64_t call) {
  SCOPED_TRACE(testing::Message() << "call " << call);
  const TempFolder folder;
  State state(folder.path());
  Break(mode, folder.path(), kEveryCall, error, call);
  for (const auto& act : state.Life()) {
    if (act().ok()) continue;
    Heal();
    state.ExpectNothingLostInACrash(/*unanswered=*/1);
    EXPECT_OK(act());
  }
  Heal();
  state.ExpectNothingLostInACrash(/*unanswered=*/0);
  return TheDiskRule().hits > 0;
}

void FailEachCall(DiskMode mode, int error) {
  int64_t call = 0;
  while (LiveThroughFault(mode, error, call) && !testing::Test::HasFailure()) ++call;
  // Fewer would mean that SQLite's calls go past the faulty disk.
  EXPECT_GT(call, 80);
}

class StoreFaultsTest : public testing::Test {
 protected:
  static void SetUpTestSuite() { SetUpLog("store_faults_test", "error"); }
  void TearDown() override { Heal(); }
};

TEST_F(StoreFaultsTest, NothingAcknowledgedIsLostWhicheverOneCallFails) {
  FailEachCall(DiskMode::kFailOnce, EIO);
}

TEST_F(StoreFaultsTest, NothingAcknowledgedIsLostWheneverTheDiskFillsUp) {
  FailEachCall(DiskMode::kFailAll, ENOSPC);
}

TEST_F(StoreFaultsTest, NothingIsAcknowledgedUntilItsBytesAndItsNameAreSynced) {
  const TempFolder folder;
  State state(folder.path());
  ASSERT_OK(state.Open());
  for (const char* unsynced : {"blobs/partial", "blobs/sha256"}) {
    Break(DiskMode::kFailAll, folder / unsynced, kSync, EIO, 0);
    for (int tries = 0; tries < 2; ++tries) EXPECT_FALSE(state.Upload().ok()) << unsynced;
    EXPECT_TRUE(std::filesystem::is_empty(folder / "blobs/partial"));
  }
  Break(DiskMode::kFailAll, folder.path(), kSync, EIO, 0);
  EXPECT_FALSE(state.Put().ok());
  EXPECT_FALSE(state.Record(StateEvent(v1::JOB_STATE_QUEUED)).ok());
}

TEST_F(StoreFaultsTest, ABlobThatCannotBeReadIsNotTakenForMissing) {
  const TempFolder folder;
  const std::unique_ptr<BlobStore> blobs = Must(BlobStore::Open(folder.path()));
  const v1::FileRef kept = Must(blobs->Put("kept", [](File& file) { return file.Append("a"); }));
  Break(DiskMode::kFailAll, folder.path(), kOpen, EIO, 0);
  for (const absl::Status& status : {blobs->Require(kept), blobs->Read(kept.sha256()).status()}) {
    EXPECT_EQ(ReasonOf(status), v1::CALL_ERROR_INTERNAL) << status;
  }
}

TEST_F(StoreFaultsTest, OldBlobsAreSparedWhileAnOlderAttemptRuns) {
  using std::chrono::hours;
  const TempFolder folder;
  const std::unique_ptr<BlobStore> blobs = Must(BlobStore::Open(folder.path()));
  const v1::FileRef kept = Must(blobs->Put("kept", [](File& file) { return file.Append("a"); }));
  std::filesystem::last_write_time(folder / "sha256" / kept.sha256(),
                                   std::filesystem::file_time_type::clock::now() - hours(30));
  EXPECT_THAT(blobs->Expire(hours(31)), testing::IsEmpty());
  EXPECT_THAT(blobs->Expire(hours(29)), testing::ElementsAre(kept.sha256()));
}

}  // namespace
}  // namespace traind::server
