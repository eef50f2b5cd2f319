#include "job/report/trials.h"
#include "server/jobs/coordinator.h"
#include "server/jobs/events.h"
#include "server/jobs/sweep_events.h"
#include "tests/support/testing.h"

namespace traind::server {
namespace {

using testing::ElementsAre;

// State folders as a crash leaves them between two of a sweep's writes. There is no worker.
class SweepTest : public testing::Test {
 protected:
  SweepTest() {
    sweep_.job.set_id("s");
    v1::JobSpec& spec = *sweep_.job.mutable_spec();
    spec.mutable_model()->set_source("owner/model");
    v1::SweepAxis& axis = *spec.mutable_sweep()->add_axes();
    axis.set_key("lora.r");
    for (const int r : {2, 4, 8}) axis.add_values()->set_number_value(r);
    Record(sweep_, {StateEvent(v1::JOB_STATE_QUEUED), FirstStanding("s", PlanTrials(spec))});
  }

  void Record(JobRecord& record, std::vector<v1::Event> events) {
    EXPECT_OK(journal_.Record(record, {.events = std::move(events)}));
  }

  void RecordFor(const std::string& id, v1::Event event) {
    JobRecord record = Must(journal_.Load(id));
    Record(record, {std::move(event)});
  }

  void RunCoordinator() { Must(Coordinator::Start(*blobs_, journal_, cluster_, 100)); }

  std::vector<v1::Job> Trials() {
    v1::ListJobsRequest filter;
    filter.set_parent_id("s");
    return Must(store_->List(0, 100, filter)).jobs;
  }

  std::vector<v1::JobState> States() {
    std::vector<v1::JobState> states = {Must(store_->GetState("s"))};
    for (const v1::Job& trial : Trials()) states.push_back(trial.state());
    return states;
  }

  static std::vector<v1::JobState> All(v1::JobState state) { return {state, state, state, state}; }

  const TempFolder folder_;
  const std::unique_ptr<JobStore> store_ = Must(JobStore::Open(folder_ / "db"));
  const std::unique_ptr<BlobStore> blobs_ = Must(BlobStore::Open(folder_ / "blobs"));
  Journal journal_{*store_};
  Cluster cluster_{absl::Seconds(100)};
  JobRecord sweep_;
};

TEST_F(SweepTest, TrialsThatWereNeverWrittenAreMadeOnce) {
  RunCoordinator();
  ASSERT_OK(store_->Delete("s-3"));
  RunCoordinator();
  RunCoordinator();
  std::vector<std::pair<std::string, double>> alphas;
  for (const v1::Job& trial : Trials())
    alphas.emplace_back(trial.id(), trial.spec().lora().alpha());
  EXPECT_THAT(alphas, ElementsAre(std::pair("s-3", 16), std::pair("s-2", 8), std::pair("s-1", 4)));
}

TEST_F(SweepTest, ACancellationThatNoTrialHeardOfIsCompleted) {
  RunCoordinator();
  RecordFor("s", RequestEvent(v1::JOB_STATE_CANCELLED));
  RunCoordinator();
  EXPECT_EQ(States(), All(v1::JOB_STATE_CANCELLED));
}

TEST_F(SweepTest, APauseIsCompletedAndHalfAResumptionUndone) {
  RunCoordinator();
  RecordFor("s", RequestEvent(v1::JOB_STATE_PAUSED));
  RunCoordinator();
  EXPECT_EQ(States(), All(v1::JOB_STATE_PAUSED));
  RecordFor("s-1", StateEvent(v1::JOB_STATE_QUEUED));
  RunCoordinator();
  EXPECT_EQ(States(), All(v1::JOB_STATE_PAUSED));
}

TEST_F(SweepTest, ATrialThatIsPreparedEarlyDoesNotTakeAnEarlierOnesTurn) {
  sweep_.job.mutable_spec()->mutable_sweep()->set_parallel(2);
  std::map<std::string, ActiveJob> trials;
  const auto find = [&](const std::string& id) {
    return trials.contains(id) ? &trials.at(id) : nullptr;
  };
  const auto add = [&](const JobRecord& record) {
    trials.erase(record.job.id());
    trials.try_emplace(record.job.id(), record, journal_, cluster_, *blobs_);
  };
  ActiveSweep sweep(sweep_, PlanTrials(sweep_.job.spec()), journal_, {find, add},
                    cluster_.changed());
  ASSERT_OK(sweep.Advance());
  // Gives the trials that may then start.
  const auto prepare = [&](const std::string& id) {
    JobRecord record = Must(journal_.Load(id));
    v1::PreparedJob prepared;
    *prepared.mutable_spec() = record.job.spec();
    v1::Event event;
    event.mutable_prepared()->set_total_steps(10);
    EXPECT_OK(journal_.Record(record, {.events = {event}, .prepared = &prepared}));
    add(record);
    EXPECT_OK(sweep.Advance());
    std::vector<std::string> ready;
    for (auto& [name, trial] : trials) {
      if (trial.job().has_preparation() && trial.waiting()) ready.push_back(name);
    }
    return ready;
  };
  EXPECT_THAT(prepare("s-1"), ElementsAre("s-1"));
  EXPECT_THAT(prepare("s-3"), ElementsAre("s-1"));
  EXPECT_THAT(prepare("s-2"), ElementsAre("s-1", "s-2"));
}

TEST_F(SweepTest, AWarningThatTrialsShareIsRecordedOnce) {
  v1::Job trial;
  trial.set_state(v1::JOB_STATE_QUEUED);
  trial.add_warnings("few rows");
  const v1::Job* const jobs[] = {nullptr, &trial, &trial};
  ASSERT_OK(journal_.Record(sweep_, FollowTrials(sweep_.job, jobs, absl::UnixEpoch())));
  EXPECT_THAT(sweep_.job.warnings(), ElementsAre("trial 2: few rows"));
  EXPECT_THAT(FollowTrials(sweep_.job, jobs, absl::UnixEpoch()).events, testing::IsEmpty());
}

// A trial that has paused after an evaluation, or has ended there.
v1::Job EvaluatedTrial(v1::JobState state, int64_t step, double loss, double exact_match) {
  v1::Job trial;
  trial.set_state(state);
  trial.mutable_preparation()->set_total_steps(30);
  trial.mutable_last_step()->set_step(step);
  trial.mutable_last_step()->set_eval_loss(loss);
  trial.mutable_last_step()->set_eval_exact_match(exact_match);
  return trial;
}

v1::Sweep Standing(v1::Job sweep, const std::string& metric, const std::vector<v1::Job>& trials) {
  sweep.mutable_spec()->mutable_sweep()->set_metric(metric);
  std::vector<const v1::Job*> jobs;
  for (const v1::Job& trial : trials) jobs.push_back(&trial);
  for (const v1::Event& event : FollowTrials(sweep, jobs, absl::UnixEpoch()).events) {
    ApplySweepChange(event.sweep(), *sweep.mutable_sweep());
  }
  return sweep.sweep();
}

TEST_F(SweepTest, HalvingGoesByTheMetricAndATieByTheLoss) {
  sweep_.job.mutable_spec()->mutable_sweep()->set_halving(true);
  const auto going_on = [&](const std::string& metric) {
    std::vector<int> numbers;
    const v1::Sweep standing = Standing(sweep_.job, metric,
                                        {EvaluatedTrial(v1::JOB_STATE_QUEUED, 10, 1, 0.5),
                                         EvaluatedTrial(v1::JOB_STATE_QUEUED, 10, 3, 0.75),
                                         EvaluatedTrial(v1::JOB_STATE_QUEUED, 10, 2, 0.75)});
    for (const v1::Trial& trial : standing.trials()) {
      if (!trial.outranked()) numbers.push_back(trial.number());
    }
    return numbers;
  };
  EXPECT_THAT(going_on(""), ElementsAre(1));
  EXPECT_THAT(going_on("loss"), ElementsAre(1));
  EXPECT_THAT(going_on("exact_match"), ElementsAre(3));
  EXPECT_THAT(going_on("Exact_Match"), ElementsAre(3));
}

TEST_F(SweepTest, ATrialCountsWithTheAdapterThatItExports) {
  std::vector<v1::Job> trials = {EvaluatedTrial(v1::JOB_STATE_SUCCEEDED, 30, 3, 1),
                                 EvaluatedTrial(v1::JOB_STATE_SUCCEEDED, 30, 2, 0.75),
                                 EvaluatedTrial(v1::JOB_STATE_FAILED, 30, 0.5, 1)};
  EXPECT_EQ(Standing(sweep_.job, "exact_match", trials).best_trial(), 1);
  v1::RunOutcome& kept = *trials[0].add_findings()->mutable_outcome();
  kept.set_exported_step(10);
  kept.set_eval_loss(1);
  kept.set_eval_exact_match(0.5);
  EXPECT_EQ(Standing(sweep_.job, "exact_match", trials).best_trial(), 2);
  EXPECT_EQ(Standing(sweep_.job, "loss", trials).best_trial(), 1);
}

TEST_F(SweepTest, TrialsQuoteNoRowsUnderTheSweepsUriUnlessAsked) {
  v1::JobSpec spec = sweep_.job.spec();
  const auto quotes = [&] { return PlanTrials(spec).front().spec.output().include_rows(); };
  EXPECT_TRUE(quotes());
  spec.mutable_output()->set_uri("s3://bucket/out");
  EXPECT_FALSE(quotes());
  spec.mutable_output()->set_include_rows(true);
  EXPECT_TRUE(quotes());
}

TEST_F(SweepTest, TrialsExpireAndAreDeletedWithTheirSweep) {
  RecordFor("s", RequestEvent(v1::JOB_STATE_CANCELLED));
  RunCoordinator();
  EXPECT_THAT(Must(store_->ListEndedBefore(absl::InfiniteFuture())), ElementsAre("s"));
  const std::string file = Must(store_->GetArtifacts("s-2")).front().sha256();
  EXPECT_THAT(Must(store_->Delete("s")), testing::Contains(file));
  EXPECT_THAT(Must(store_->List(0, 100)).jobs, testing::IsEmpty());
  EXPECT_FALSE(Must(store_->Needs(file)));
}

TEST_F(SweepTest, AStoreOfTheFirstFormatOpensAndTakesTrials) {
  ASSERT_OK(
      Must(Database::Open(folder_ / "db"))
          .RunScript("DROP INDEX jobs_by_parent; ALTER TABLE jobs DROP COLUMN parent_id;"
                     "DROP TABLE generation; DROP TABLE attempt_notes; PRAGMA user_version = 1"));
  const std::unique_ptr<JobStore> migrated = Must(JobStore::Open(folder_ / "db"));
  v1::ListJobsRequest no_trials;
  no_trials.set_parent_id("");
  EXPECT_EQ(Must(migrated->List(0, 100, no_trials)).jobs.size(), 1);
  RunCoordinator();
  EXPECT_EQ(Trials().size(), 3);
  EXPECT_EQ(Must(migrated->List(0, 100, no_trials)).jobs.size(), 1);
}

}  // namespace
}  // namespace traind::server
