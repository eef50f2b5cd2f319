#include "server/monitoring/job_metrics.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <prometheus/metric_family.h>
#include <prometheus/registry.h>

#include <cmath>

#include "absl/strings/str_cat.h"
#include "google/protobuf/text_format.h"
#include "server/jobs/job_state.h"

namespace traind::server {
namespace {

using ::testing::ElementsAre;
using ::testing::IsEmpty;
using ::testing::SizeIs;

constexpr char kStep[] = R"(step {
  step: 1 loss: 3 tokens: 10 step_seconds: 2 eval_loss: 4
  deltas { a_delta: [3, 0, 1] b_delta: [0, 4, 0] adapter_ratio: [0.5, 0.25, 0.125] } })";

class JobMetricsTest : public testing::Test {
 protected:
  void Tell(v1::Job& job, const std::string& text) {
    v1::Event event;
    ASSERT_TRUE(google::protobuf::TextFormat::ParseFromString(text, &event));
    ASSERT_TRUE(ApplyEvent(event, job).ok());
    metrics_.OnEvents(job, {&event, 1}, now_);
  }

  void Start(v1::Job& job) {
    Tell(job, "state { state: JOB_STATE_RUNNING }");
    Tell(job, "started { plan { ranks { rank: 0 } ranks { rank: 1 } } }");
  }

  v1::Job Running(const std::string& id) {
    v1::Job job;
    job.set_id(id);
    Tell(job, "state { state: JOB_STATE_QUEUED }");
    Tell(job, "prepared { modules { layer: 0 } modules { layer: 0 } modules { layer: 1 } }");
    Start(job);
    return job;
  }

  // Of the gauges whose names start so, in ascending order.
  std::vector<double> Values(std::string_view name) {
    prometheus::Registry registry;
    Scrape scrape(registry);
    metrics_.Measure(scrape, now_);
    std::vector<double> values;
    for (const prometheus::MetricFamily& family : registry.Collect()) {
      if (!family.name.starts_with(name)) continue;
      for (const auto& metric : family.metric) values.push_back(metric.gauge.value);
    }
    std::ranges::sort(values);
    return values;
  }

  JobMetrics metrics_;
  absl::Time now_ = absl::FromUnixSeconds(1000);
};

TEST_F(JobMetricsTest, SumsUpLayersAndRanks) {
  v1::Job job = Running("a");
  Tell(job, kStep);
  EXPECT_THAT(Values("traind_layer_adapter_delta"), ElementsAre(1, 5));
  EXPECT_THAT(Values("traind_layer_adapter_ratio"), ElementsAre(0.125, 0.5));

  Tell(job, "usage { rank: 0 wait_seconds: 4 }");
  Tell(job, "usage { rank: 1 }");
  Tell(job, "usage { rank: 2 }");
  Tell(job, "step { step: 2 step_seconds: 4 }");
  EXPECT_THAT(Values("traind_rank_step_seconds"), ElementsAre(1, 3));
  EXPECT_THAT(Values("traind_job_eval_loss"), ElementsAre(4));
}

TEST_F(JobMetricsTest, TheEvaluationStartsBeforeTheFirstStep) {
  v1::Job job = Running("a");
  Tell(job, "finding { baseline { loss: 5 exact_match: 0.25 } }");
  EXPECT_THAT(Values("traind_job_eval_loss"), ElementsAre(5));
  EXPECT_THAT(Values("traind_job_eval_exact_match"), ElementsAre(0.25));
}

TEST_F(JobMetricsTest, ARanksReportIsNotProgress) {
  v1::Job job = Running("a");
  now_ += absl::Seconds(5);
  Tell(job, "usage { rank: 0 }");
  EXPECT_THAT(Values("traind_job_progress_timestamp_seconds"), ElementsAre(1000));
  Tell(job, kStep);
  EXPECT_THAT(Values("traind_job_progress_timestamp_seconds"), ElementsAre(1005));
}

TEST_F(JobMetricsTest, AnEvaluationThatIsDueIsGivenItsTime) {
  v1::Job job = Running("a");
  job.mutable_spec()->mutable_train()->set_eval_on_start(true);
  job.mutable_preparation()->mutable_eval()->set_tokens(1000);
  job.mutable_preparation()->set_steps_per_epoch(3);
  job.mutable_preparation()->set_total_steps(5);
  Tell(job, "progress { phase: PHASE_LOAD }");
  EXPECT_THAT(Values("traind_job_expected_seconds"), ElementsAre(0));
  Tell(job, "progress { phase: PHASE_CHECK }");
  EXPECT_THAT(Values("traind_job_expected_seconds"), ElementsAre(INFINITY));
  for (int step = 1; const double seconds : {2, 202, 2, 202}) {
    Tell(job, absl::StrCat("step { step: ", step++, " tokens: 10 step_seconds: 2 }"));
    EXPECT_THAT(Values("traind_job_expected_seconds"), ElementsAre(seconds));
  }
}

TEST_F(JobMetricsTest, LastValuesStayAWhileAndThenGo) {
  v1::Job job = Running("a");
  Tell(job, kStep);
  now_ += absl::Hours(1);
  Tell(job, "state { state: JOB_STATE_SUCCEEDED }");
  now_ += JobMetrics::kKeepStopped;
  EXPECT_THAT(Values("traind_job_running"), ElementsAre(0));
  EXPECT_THAT(Values("traind_job_loss"), ElementsAre(3));
  now_ += absl::Seconds(1);
  for (const char* kind : {"traind_job", "traind_layer", "traind_rank"}) {
    EXPECT_THAT(Values(kind), IsEmpty()) << kind;
  }
}

TEST_F(JobMetricsTest, ARestartedJobStaysAndLosesItsVoidMetrics) {
  v1::Job job = Running("a");
  Tell(job, kStep);
  Tell(job, "state { state: JOB_STATE_QUEUED }");
  Start(job);
  now_ += absl::Hours(1);
  EXPECT_THAT(Values("traind_job_running"), ElementsAre(1));
  EXPECT_THAT(Values("traind_job_attempt"), ElementsAre(2));
  EXPECT_THAT(Values("traind_job_eval_loss"), IsEmpty());
  EXPECT_THAT(Values("traind_layer"), IsEmpty());
}

TEST_F(JobMetricsTest, KeepsOnlyTheNewestOfManyStoppedJobs) {
  Running("long");
  for (size_t index = 0; index < 2 * JobMetrics::kMaxStopped; ++index) {
    now_ += absl::Milliseconds(1);
    v1::Job job = Running(absl::StrCat(index));
    Tell(job, absl::StrCat("step { step: 1 loss: ", index, " }"));
    Tell(job, "state { state: JOB_STATE_CANCELLED }");
  }
  EXPECT_THAT(Values("traind_job_info"), SizeIs(JobMetrics::kMaxStopped + 1));
  EXPECT_EQ(Values("traind_job_loss").front(), JobMetrics::kMaxStopped);
}

TEST(RankPaceTest, FollowsARankThatTurnsSlowLateInALongJob) {
  RankPace pace;
  EXPECT_EQ(pace.seconds_per_step(), std::nullopt);
  double waited = 0;
  for (int step = 0; step < 1000; ++step) {
    pace.OnWait(waited += 1);
    pace.OnStep(3);
  }
  EXPECT_EQ(pace.seconds_per_step(), 2);
  for (int step = 0; step < 2 * RankPace::kLeastSteps; ++step) {
    pace.OnWait(waited);
    pace.OnStep(9);
  }
  EXPECT_EQ(pace.seconds_per_step(), 9);
}

TEST(RankPaceTest, IgnoresStepsWhoseWaitingIsNotYetKnown) {
  RankPace pace;
  pace.OnWait(0.25);
  for (int step = 0; step < 3; ++step) pace.OnStep(0.5);
  EXPECT_EQ(pace.seconds_per_step(), 0.25);
}

}  // namespace
}  // namespace traind::server
