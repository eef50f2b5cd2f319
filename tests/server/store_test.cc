#include "common/sha256.h"
#include "job/report/listing.h"
#include "server/jobs/events.h"
#include "server/jobs/journal.h"
#include "server/outputs/model_card.h"
#include "server/outputs/outputs.h"
#include "server/outputs/predictions.h"
#include "server/store/blob_store.h"
#include "server/store/job_store.h"
#include "tests/support/testing.h"

namespace traind::server {
namespace {

using absl::StatusCode;
using testing::HasSubstr;

v1::Event StepEvent(int64_t step) {
  v1::Event event;
  event.mutable_step()->set_step(step);
  v1::Deltas& deltas = *event.mutable_step()->mutable_deltas();
  deltas.add_a_delta(0.5);
  deltas.add_b_delta(0.25);
  deltas.add_adapter_norm(1);
  deltas.add_adapter_ratio(INFINITY);
  return event;
}

class StoreTest : public testing::Test {
 protected:
  StoreTest() { Reopen(); }

  void Reopen() {
    store_ = Must(JobStore::Open(folder_ / "db"));
    journal_ = std::make_unique<Journal>(*store_);
  }

  JobRecord Queued(const std::string& id) {
    JobRecord record;
    record.job.set_id(id);
    EXPECT_OK(journal_->Record(record, {.events = {StateEvent(v1::JOB_STATE_QUEUED)}}));
    return record;
  }

  JobRecord AfterSteps(const std::string& id, int steps) {
    JobRecord record = Queued(id);
    Journal::Entry entry{.events = {StateEvent(v1::JOB_STATE_RUNNING)}};
    entry.events.emplace_back().mutable_prepared()->add_modules()->set_module("q_proj");
    for (int step = 1; step <= steps; ++step) entry.events.push_back(StepEvent(step));
    EXPECT_OK(journal_->Record(record, entry));
    return record;
  }

  std::string Output(const v1::Job& job, const std::string& name) {
    for (const v1::FileRef& file : Must(WriteOutputs(job, {}, *store_, *blobs_))) {
      if (file.name() == name) return Must(ReadFile(Must(blobs_->Read(file.sha256())).path()));
    }
    return "";
  }

  TempFolder folder_;
  std::unique_ptr<JobStore> store_;
  std::unique_ptr<Journal> journal_;
  std::unique_ptr<BlobStore> blobs_ = Must(BlobStore::Open(folder_ / "blobs"));
  const std::string hash_ = Sha256().Add("abcdef").Finish();
};

TEST_F(StoreTest, AReopenedStoreGivesTheJobAsItWas) {
  JobRecord record = AfterSteps("a", 300);
  ASSERT_OK(journal_->Record(record, {.events = {WarningEvent("mind this")}}));
  Reopen();
  const JobRecord loaded = Must(journal_->Load("a"));
  EXPECT_EQ(loaded.job.SerializeAsString(), record.job.SerializeAsString());
  EXPECT_EQ(loaded.job.last_step().step(), 300);
  EXPECT_EQ(loaded.sequence, record.sequence);
  EXPECT_THAT(Must(store_->ListUnended()), testing::ElementsAre("a"));
}

TEST_F(StoreTest, StepsAndOtherEventsShareOneSequenceWithoutGaps) {
  JobRecord record = AfterSteps("a", 200);
  AfterSteps("b", 5);
  ASSERT_OK(journal_->Record(record, {.events = {StateEvent(v1::JOB_STATE_SUCCEEDED)}}));
  int64_t cursor = 0;
  const auto read = [&] {
    const std::vector<v1::Event> events = Must(store_->ReadEvents("a", cursor));
    for (const v1::Event& event : events) EXPECT_EQ(event.sequence(), ++cursor);
    return !events.empty();
  };
  EXPECT_OK(journal_->Follow("a", read, [] { return true; }));
  EXPECT_EQ(cursor, 204);
}

TEST_F(StoreTest, AnEntryWithAnIllegalChangeRecordsNothing) {
  JobRecord record = Queued("a");
  EXPECT_THAT(journal_->Record(
                  record, {.events = {WarningEvent("w"), StateEvent(v1::JOB_STATE_SUCCEEDED)}}),
              FailsWith(StatusCode::kFailedPrecondition, "QUEUED to SUCCEEDED"));
  EXPECT_EQ(record.job.warnings_size(), 0);
  EXPECT_THAT(Must(store_->ReadEvents("a", 1)), testing::IsEmpty());
}

TEST_F(StoreTest, AWriteThatFailsHalfWayLeavesTheJobAsItWas) {
  JobRecord record = Queued("a");
  ASSERT_OK(Must(Database::Open(folder_ / "db")).RunScript("DROP TABLE logs"));
  EXPECT_FALSE(journal_->Record(record, {.events = {StateEvent(v1::JOB_STATE_RUNNING)}}).ok());
  EXPECT_EQ(record.job.state(), v1::JOB_STATE_QUEUED);
  EXPECT_EQ(Must(store_->GetState("a")), v1::JOB_STATE_QUEUED);
}

TEST_F(StoreTest, ACheckKeepsItsWorstOutcomeOverAllRanks) {
  JobRecord record = Queued("a");
  Journal::Entry entry;
  for (const auto outcome :
       {v1::CHECK_OUTCOME_PASSED, v1::CHECK_OUTCOME_FAILED, v1::CHECK_OUTCOME_PASSED}) {
    entry.events.emplace_back().mutable_check()->set_outcome(outcome);
  }
  ASSERT_OK(journal_->Record(record, entry));
  ASSERT_EQ(record.job.checks_size(), 1);
  EXPECT_EQ(record.job.checks(0).outcome(), v1::CHECK_OUTCOME_FAILED);
}

TEST_F(StoreTest, PagesRunNewestFirstAndAreNotShiftedByNewJobs) {
  for (const char* id : {"a", "b", "c"}) Queued(id);
  const JobPage first = Must(store_->List(0, 2));
  Queued("d");
  const JobPage second = Must(store_->List(first.next, 2));
  ASSERT_EQ(first.jobs.size(), 2);
  ASSERT_EQ(second.jobs.size(), 1);
  EXPECT_EQ(first.jobs[0].id() + first.jobs[1].id() + second.jobs[0].id(), "cba");
  EXPECT_EQ(second.next, 0);
}

TEST_F(StoreTest, AnIdIsOnlyEverText) {
  Queued("a");
  EXPECT_THAT(store_->Get("' OR ''='"), FailsWith(StatusCode::kNotFound, "there is no job"));
}

TEST_F(StoreTest, ANewerFormatIsRefused) {
  ASSERT_OK(Must(Database::Open(folder_ / "db")).RunScript("PRAGMA user_version = 99"));
  EXPECT_THAT(JobStore::Open(folder_ / "db"),
              FailsWith(StatusCode::kFailedPrecondition, "format 99"));
}

TEST_F(StoreTest, LongJobsKeepEveryMetricAndAnEvenChoiceOfDeltasWithTheLast) {
  const v1::Job job = AfterSteps("a", 2501).job;
  EXPECT_EQ(std::ranges::count(Output(job, "metrics.jsonl"), '\n'), 2501);
  const std::string deltas = Output(job, "deltas.jsonl");
  EXPECT_EQ(std::ranges::count(deltas, '\n'), 834);
  EXPECT_THAT(deltas, HasSubstr(R"({"step":2501,"layer":0,"module":"q_proj","a_delta":0.5,)"
                                R"("b_delta":0.25,"adapter_norm":1,"adapter_ratio":null})"));
}

TEST_F(StoreTest, WrongRowsAreKeptOnlyWhereTheJobIncludesRows) {
  for (const bool included : {false, true}) {
    JobRecord record = AfterSteps(included ? "a" : "b", 1);
    record.job.mutable_spec()->mutable_output()->set_include_rows(included);
    v1::Event event;
    event.mutable_finding()->mutable_wrong_row()->set_prompt("Ada's parcel");
    ASSERT_OK(journal_->Record(record, {.events = {event}}));
    for (const char* name : {"summary.json", "report.html"}) {
      EXPECT_EQ(Output(record.job, name).find("Ada's parcel") != std::string::npos, included);
    }
    EXPECT_THAT(ModelCard(record.job, Export::kAdapter), testing::Not(HasSubstr("Ada")));
    report::DropDetails(record.job);
    EXPECT_THAT(record.job.SerializeAsString(), testing::Not(HasSubstr("Ada")));
  }
}

TEST_F(StoreTest, PredictionsAreScoredOnlyWhereEveryRowHasItsOwn) {
  JobRecord record = AfterSteps("a", 0);
  record.job.mutable_preparation()->mutable_eval()->set_rows(2);
  const auto predict = [&](int64_t row, bool correct) {
    v1::Event event;
    event.mutable_prediction()->set_row(row);
    event.mutable_prediction()->set_correct(correct);
    EXPECT_OK(journal_->Record(record, {.events = {event}}));
    return ScorePredictions(record.job, *store_);
  };
  EXPECT_THAT(predict(0, true).status(), FailsWith(StatusCode::kDataLoss, "evaluate again"));
  EXPECT_FALSE(predict(0, false).ok());
  EXPECT_EQ(Must(predict(1, false)).exact_match(), 0.5);
  ASSERT_OK(Must(Database::Open(folder_ / "db"))
                .Run("UPDATE events SET event = x'ff' WHERE sequence = ?", {record.sequence}));
  EXPECT_THAT(ScorePredictions(record.job, *store_).status(),
              FailsWith(StatusCode::kDataLoss, "evaluate again"));
}

// Garbage collection, backups and access all go by this.
TEST_F(StoreTest, AJobNeedsEveryKindOfInput) {
  JobRecord record;
  record.job.set_id("a");
  v1::JobInputs& inputs = *record.job.mutable_inputs();
  std::vector<std::string> names;
  for (int index = 0; index < v1::JobInputs::descriptor()->field_count(); ++index) {
    const auto* field = v1::JobInputs::descriptor()->field(index);
    auto* file = field->is_repeated()
                     ? v1::JobInputs::GetReflection()->AddMessage(&inputs, field)
                     : v1::JobInputs::GetReflection()->MutableMessage(&inputs, field);
    google::protobuf::DynamicCastMessage<v1::FileRef>(*file).set_sha256(
        names.emplace_back(field->name()));
  }
  ASSERT_OK(journal_->Record(record, {.events = {StateEvent(v1::JOB_STATE_QUEUED)}}));
  for (const std::string& name : names) EXPECT_TRUE(Must(store_->Needs(name))) << name;
}

TEST_F(StoreTest, AHeldOutFileThatIsLostCostsNoOtherResult) {
  JobRecord record = Queued("a");
  v1::PreparedJob prepared;
  prepared.mutable_spec()->mutable_data()->set_eval_fraction(0.5);
  *prepared.add_held_out() = Must(blobs_->Put("kept", [](File& out) { return out.Append("1"); }));
  prepared.add_held_out()->set_sha256(hash_);
  v1::Event event;
  event.mutable_prepared();
  ASSERT_OK(journal_->Record(record, {.events = {event}, .prepared = &prepared}));
  EXPECT_TRUE(Must(store_->Needs(prepared.held_out(0).sha256())));
  EXPECT_EQ(Output(record.job, "kept"), "1");
}

TEST_F(StoreTest, ResultsThatAreNotStoredAreNotPublished) {
  v1::TaskEnd result;
  result.add_outputs()->set_sha256(hash_);
  EXPECT_THAT(WriteOutputs(Queued("a").job, result, *store_, *blobs_),
              FailsWith(StatusCode::kDataLoss, "is lost or damaged"));
}

TEST_F(StoreTest, AnUploadGoesOnWhereItBrokeOff) {
  ASSERT_OK(Must(blobs_->StartUpload(hash_, 6, 0)).Append("abcd"));
  EXPECT_EQ(Must(blobs_->Stat(hash_)).size(), 4);
  EXPECT_THAT(blobs_->Read(hash_), FailsWith(StatusCode::kNotFound, hash_));
  EXPECT_THAT(blobs_->StartUpload(hash_, 6, 0), FailsWith(StatusCode::kAborted, "byte 4"));
  BlobUpload rest = Must(blobs_->StartUpload(hash_, 6, 4));
  ASSERT_OK(rest.Append("ef"));
  ASSERT_OK(rest.Finish());
  EXPECT_EQ(Must(ReadFile(Must(blobs_->Read(hash_)).path())), "abcdef");
}

TEST_F(StoreTest, DamagedBytesAreDiscarded) {
  BlobUpload upload = Must(blobs_->StartUpload(hash_, 6, 0));
  ASSERT_OK(upload.Append("abcdeF"));
  EXPECT_THAT(upload.Finish(), FailsWith(StatusCode::kDataLoss, "hash"));
  EXPECT_EQ(Must(blobs_->Stat(hash_)).size(), 0);
}

TEST_F(StoreTest, UploadsThatCannotWorkAreRefused) {
  EXPECT_THAT(blobs_->StartUpload("../db", 1, 0), IsBadInput("SHA-256"));
  EXPECT_THAT(blobs_->StartUpload(hash_, INT64_MAX, 0),
              FailsWith(StatusCode::kResourceExhausted, "disk"));
  BlobUpload upload = Must(blobs_->StartUpload(hash_, 6, 0));
  EXPECT_THAT(blobs_->StartUpload(hash_, 6, 0), FailsWith(StatusCode::kAborted, "another upload"));
  EXPECT_THAT(upload.Append("abcdefg"), IsBadInput("longer"));
}

TEST_F(StoreTest, ALabelFilterMatchesWholeNamesAndValues) {
  for (const auto& [id, name, value] :
       {std::tuple("a", "team", "nlp"), {"b", "subteam", "nlp"}, {"c", "team", "nlp2"}}) {
    JobRecord record;
    record.job.set_id(id);
    (*record.job.mutable_spec()->mutable_labels())[name] = value;
    ASSERT_OK(journal_->Record(record, {.events = {StateEvent(v1::JOB_STATE_QUEUED)}}));
  }
  v1::ListJobsRequest filter;
  (*filter.mutable_labels())["team"] = "nlp";
  const JobPage page = Must(store_->List(0, 10, filter));
  ASSERT_EQ(page.jobs.size(), 1);
  EXPECT_EQ(page.jobs[0].id(), "a");
}

TEST_F(StoreTest, ABlobThatAnUploaderReliesOnOutlastsItsFirstJob) {
  const auto put = [&] {
    return Must(blobs_->Put("file", [](File& file) { return file.Append("bytes"); }));
  };
  const v1::FileRef file = put();
  blobs_->Remove(file.sha256());
  EXPECT_FALSE(blobs_->Require(file).ok());
  put();
  ASSERT_OK(blobs_->Claim(file.sha256()));
  blobs_->Remove(file.sha256());
  EXPECT_OK(blobs_->Require(file));
}

TEST(BlobStoreTest, AGrantLastsADayFromItsRenewal) {
  const TempFolder folder;
  const auto blobs = Must(BlobStore::Open(folder.path()));
  const std::string hash(64, 'a');
  for (const std::string user : {"ada", "bob"}) {
    ASSERT_OK(blobs->Grant(hash, user));
    std::filesystem::last_write_time(
        folder / "grants" / absl::StrCat(hash, "-", user),
        std::filesystem::file_time_type::clock::now() - 2 * BlobStore::kGrace);
  }
  ASSERT_OK(blobs->Grant(hash, "ada"));
  blobs->Expire({});
  EXPECT_TRUE(Must(blobs->IsGranted(hash, "ada")));
  EXPECT_FALSE(Must(blobs->IsGranted(hash, "bob")));
}

}  // namespace
}  // namespace traind::server
