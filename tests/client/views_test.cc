#include <set>

#include "absl/strings/str_join.h"
#include "client/trainctl/devices.h"
#include "client/views/data_report.h"
#include "client/views/deltas.h"
#include "client/views/job_progress.h"
#include "client/views/job_report.h"
#include "client/views/json.h"
#include "client/views/lists.h"
#include "client/views/plan_report.h"
#include "client/views/preview.h"
#include "google/protobuf/text_format.h"
#include "job/report/rewards.h"
#include "tests/support/testing.h"

namespace traind::views {
namespace {

using testing::AllOf;
using testing::ContainsRegex;
using testing::HasSubstr;
using testing::Not;

constexpr Screen kTerminal{.interactive = true, .columns = 80};

template <typename Message>
Message Parse(const std::string& text) {
  Message message;
  EXPECT_TRUE(google::protobuf::TextFormat::ParseFromString(text, &message));
  return message;
}

std::string Apply(JobProgress& progress, const std::string& event, const Screen& screen = {}) {
  return progress.Apply(Parse<v1::Event>(event), screen);
}

std::string Live(const JobProgress& progress) {
  return absl::StrJoin(progress.LiveView(absl::FromUnixSeconds(65), kTerminal), "\n");
}

TEST(JsonTest, KeysAreFieldNamesAndLargeIntegersAreNumbers) {
  const auto job = Parse<v1::Job>(R"(
      state: JOB_STATE_SUCCEEDED create_time { seconds: 60 } error { reason: ERROR_REASON_BAD_INPUT }
      spec { name: "\033é" data { fields { key: "text" value: "body" } }
             train { seed: 9007199254740993 warmup_steps: 0 } })");
  EXPECT_THAT(JsonLine(MessageJson(job)),
              AllOf(HasSubstr(R"("state":"SUCCEEDED")"), HasSubstr(R"("reason":"bad_input")"),
                    HasSubstr(R"("create_time":60.0)"),
                    HasSubstr(R"("train":{"warmup_steps":0,"seed":9007199254740993,)"),
                    HasSubstr(R"("name":"\u001b\u00e9")"), HasSubstr(R"("fields":{"text":"body"})"),
                    HasSubstr(R"("warnings":[])"), Not(HasSubstr("end_time"))));
}

TEST(DataReportTest, ShowsLengthsCountsAndSkippedRowsAsText) {
  const auto preparation = Parse<v1::Preparation>(R"(
      train { rows: 4 duplicate_rows: 2 skipped_rows: 21 bad_rows { place: "a\033.csv:7" problem: "no answer" }
              lengths { min_tokens: 1 max_tokens: 8 rows: 3 } lengths { min_tokens: 9 max_tokens: 16 rows: 1 } }
      eval { rows: 2 overlapping_rows: 1 files {} unread { name: "id\033" rows: 2 } })");
  EXPECT_THAT(
      DataReport(preparation, {}),
      AllOf(ContainsRegex("1-8 +3 +75.0%"), ContainsRegex("duplicates.* 2 +0"),
            ContainsRegex("overlap with training +1"), HasSubstr(".csv:7: no answer"),
            HasSubstr("and 20 more"), ContainsRegex("id[^ ]* +0 +2"), Not(HasSubstr("\033"))));
}

TEST(JobProgressTest, ADownloadsTimeLeftFollowsItsRateSinceItWasTakenUp) {
  JobProgress progress{v1::Job()};
  const auto at = [&](int second, int done) {
    return Apply(progress, absl::StrCat("time { seconds: ", second, " } progress { done: ", done,
                                        " total: 1000 phase: PHASE_DOWNLOAD }"));
  };
  EXPECT_EQ(at(10, 400), "downloading the model or data\n");
  EXPECT_EQ(at(11, 410), "");
  EXPECT_EQ(at(20, 600), "downloading the model or data  600 B of 1000 B  20s left\n");
  EXPECT_THAT(Live(progress), HasSubstr("██████████████░░░░░░░░░░  600 B of 1000 B  20s left"));
}

TEST(JobProgressTest, TheLiveViewHasStepsTimeLeftLossSpeedAndMemory) {
  JobProgress progress(Parse<v1::Job>("id: 'ab12' spec { name: 'bot' }"));
  for (const char* event : {
           "prepared { total_steps: 10 }",
           "state { state: JOB_STATE_RUNNING }",
           "started { plan { ranks { budget_bytes: 1000 total_bytes: 600 } } }",
           "step { step: 1 time { seconds: 3 } loss: 4 tokens: 3000 step_seconds: 2 }",
           "step { step: 2 time { seconds: 5 } loss: 1 tokens: 5000 step_seconds: 2 eval_loss: 2 }",
           "usage { rank: 0 peak_host_bytes: 500 }",
       }) {
    EXPECT_EQ(Apply(progress, event, kTerminal), "");
  }
  EXPECT_THAT(Live(progress),
              AllOf(HasSubstr("bot  ab12  RUNNING  1m05s"), HasSubstr("step 2/10  16s left"),
                    ContainsRegex("█▁ +4.0000 → 1.0000  eval 2.0000"), HasSubstr("2,000 tokens/s"),
                    HasSubstr("500 B of 1000 B, planned 600 B")));
}

TEST(JobProgressTest, TheEvaluationIsShownFromStepZero) {
  JobProgress progress{v1::Job()};
  Apply(progress, "finding { baseline { loss: 5 exact_match: 0.25 } }");
  Apply(progress, "step { step: 1 loss: 4 }");
  EXPECT_THAT(Live(progress), AllOf(HasSubstr("eval 5.0000\n"), HasSubstr("exact match 25.0%")));
  Apply(progress, "step { step: 2 loss: 3 eval_loss: 2 }");
  EXPECT_THAT(Live(progress), HasSubstr("eval 5.0000 → 2.0000"));
}

TEST(JobProgressTest, RewardsAreShownAsAMeanOverTheStepsThatHaveThem) {
  JobProgress progress{v1::Job()};
  Apply(progress, "progress { phase: PHASE_REFERENCE done: 16 total: 64 }");
  EXPECT_THAT(Live(progress), ContainsRegex("with the reference .* 16 of 64 rows"));
  EXPECT_THAT(Apply(progress, "step { step: 1 rewards { rejected: -1 kl: 0 } }"),
              HasSubstr("rejected reward -1.0000"));
  EXPECT_THAT(Live(progress), HasSubstr("rejected reward -1.0000"));
  Apply(progress, "step { step: 2 rewards { accuracy: 0.5 margin: 1 } }");
  Apply(progress, R"(step { step: 3 rewards { accuracy: 1 margin: 2 } eval_loss: 1
                            eval_exact_match: 0 eval_rewards { accuracy: 0.25 margin: 3 } })");
  EXPECT_THAT(Live(progress), AllOf(HasSubstr("reward accuracy 75.0%  margin 1.5000  over 2 steps"),
                                    ContainsRegex("eval +reward accuracy 25.0%  margin 3.0000")));
}

TEST(ViewsTest, EveryRewardHasItsNames) {
  std::set<std::string> fields;
  for (const RewardFigure& figure : RewardFigures()) fields.insert(figure.field);
  ASSERT_EQ(fields.size(), v1::Rewards::descriptor()->field_count());
  for (const std::string& field : fields)
    EXPECT_NE(v1::Rewards::descriptor()->FindFieldByName(field), nullptr) << field;
}

TEST(JobProgressTest, WarningsAndDoubtfulChecksOutlastTheLiveView) {
  JobProgress progress{v1::Job()};
  EXPECT_EQ(Apply(progress, "warning: 'slow link'", kTerminal), "warning: slow link\n");
  EXPECT_EQ(Apply(progress, "check { name: 'kernels' outcome: CHECK_OUTCOME_WARNED }", kTerminal),
            "check WARNED kernels\n");
}

TEST(ViewsTest, NobodysTextReachesTheTerminalAsAControlSequence) {
  const auto job = Parse<v1::Job>(R"(
      id: "\033" state: JOB_STATE_QUEUED wait_reason: "\033" error { message: "\033" }
      owner: "\033"
      spec { name: "\033" model { source: "\033" } lora { target_modules: "\033" }
             labels { key: "\033" value: "\033" } resources { max_run_time: "\033" } }
      preparation { total_steps: 1 model_type: "\033" train { reading: "\033" } }
      checks { name: "\033" detail: "\033" } warnings: "\033"
      ranks { device: "\033" profile { name: "\033" seconds: 1 } })");
  const auto worker = Parse<v1::Worker>(R"(name: "\033" device_name: "\033" job_ids: "\033")");
  for (const std::string& text :
       {JobReport(job, {}, kTerminal), JobTable({job}, {}, kTerminal), Live(JobProgress(job)),
        WorkerTable({worker}, kTerminal), LogText(Parse<v1::LogLine>(R"(text: "\033")"), kTerminal),
        PreviewText(Parse<v1::PreviewRow>(R"(spans { text: "\033" })"), 1, kTerminal)}) {
    EXPECT_THAT(text, AllOf(HasSubstr("\\x1b"), Not(HasSubstr("\x1b"))));
  }
}

TEST(ViewsTest, ATableHasOnlyTheColumnsThatSomeRowFills) {
  const auto plain = Parse<v1::Worker>("name: 'a' device_name: 'CPU'");
  const auto leaving = Parse<v1::Worker>(R"(
      name: 'b' draining: true labels { key: 'z' value: '1' } labels { key: 'y' value: '2' })");
  EXPECT_THAT(WorkerTable({plain}, {}), AllOf(Not(HasSubstr("STATE")), Not(HasSubstr("LABELS"))));
  EXPECT_THAT(WorkerTable({plain, leaving}, {}), ContainsRegex("\nb +draining .* y=2 z=1\n"));
}

TEST(ViewsTest, AReportOpensWithTheExportedAdaptersScoresAndItsWrongRows) {
  auto job = Parse<v1::Job>(R"(
      preparation { eval { rows: 8 } } last_step { step: 30 eval_loss: 3 eval_exact_match: 1 }
      findings { baseline { loss: 5 token_accuracy: 0.5 exact_match: 0 } }
      findings { wrong_row { expected: "\033[2J" predicted: "post" cut_off: true } }
      findings { wrong_row { prompt: "Hi" expected: "sales" } }
      findings { outcome { exported_step: 10 eval_loss: 1 eval_token_accuracy: 0.9
                           eval_exact_match: 0.75 } })");
  std::string prompt;
  for (int count = 0; count < 1000; ++count) prompt += "é";
  job.mutable_findings(1)->mutable_wrong_row()->set_prompt(prompt + "end");
  const std::string report = JobReport(job, {}, {});
  EXPECT_THAT(report.substr(0, report.find("latest")),
              AllOf(ContainsRegex("On 8 evaluation rows +BEFORE +AFTER STEP 10\n"
                                  "loss +5.0000 +1.0000\nexact match +0.0% +75.0%\n"
                                  "token accuracy +50.0% +90.0%\n"),
                    HasSubstr("prompt     ...éé"), HasSubstr("éend\nexpected   \\x1b[2J\n"),
                    HasSubstr("predicted  post...\n"), HasSubstr("sales\npredicted ")));
  EXPECT_LT(report.size(), 1000);
}

TEST(ViewsTest, AnEvaluationGivesAJobsExactMatchTooWhereThatDiffers) {
  auto job = Parse<v1::Job>(R"(
      spec { evaluation {} } preparation { eval { rows: 4 } }
      evaluation { rows: 4 teacher_forced { exact_match: 0.5 } scores { exact_match: 0.5 } })");
  EXPECT_THAT(JobReport(job, {}, {}), ContainsRegex("exact match +50.0%\n"));
  job.mutable_evaluation()->mutable_scores()->set_exact_match(0.75);
  EXPECT_THAT(JobReport(job, {}, {}), ContainsRegex("exact match +75.0%; by a job's .* 50.0%\n"));
}

TEST(ViewsTest, AnOlderJobsReportHasTheScoresThatItKept) {
  const auto job = Parse<v1::Job>(R"(
      last_step { step: 30 eval_loss: 3 eval_token_accuracy: 1 }
      findings { outcome { exported_step: 10 eval_loss: 1 } })");
  EXPECT_THAT(
      JobReport(job, {}, {}),
      ContainsRegex("rows +AFTER STEP 10\nloss +1.0000\nexact match +-\ntoken accuracy +-"));
}

TEST(ViewsTest, AProfileIsAMeanOverStepsAndRanks) {
  const auto job = Parse<v1::Job>(R"(
      last_step { step: 10 }
      ranks { profile { name: "wait" calls: 20 seconds: 0 } profile { name: "mm" calls: 70 seconds: 4 }
              transport: "ucc" transport_bytes_per_second: 4194304 }
      ranks { profile { name: "wait" calls: 20 seconds: 2 } profile { name: "mm" calls: 70 seconds: 2 }
              transport: "ucc" transport_bytes_per_second: 2097152 })");
  EXPECT_THAT(JobReport(job, {}, {}),
              AllOf(ContainsRegex("mm +7 +300.00 +400.00 +75.0%\nwait +2 +100.00 +200.00 +25.0%"),
                    HasSubstr("ucc, measured at 2 MiB/s")));
}

TEST(ViewsTest, ManyEqualRanksShareARowOfThePlan) {
  v1::ValidateJobResponse validation;
  for (int rank = 0; rank < 12; ++rank) {
    validation.mutable_plan()->add_ranks()->set_budget_bytes(rank == 0 ? 80 * kGiB : 40 * kGiB);
  }
  validation.add_scaling()->set_efficiency(0.5);
  EXPECT_THAT(PlanReport(validation, {}),
              AllOf(ContainsRegex("\n +0 [^\n]*80.00 GiB\n1-11 [^\n]*40.00 GiB\n"),
                    ContainsRegex("50% +6.0x"), HasSubstr("not measured")));
}

TEST(ViewsTest, DeltasAreLaidOutByLayerAndModule) {
  const auto preparation = Parse<v1::Preparation>(R"(
      model_layers: 1 modules { layer: 0 module: "q_proj" } modules { layer: 1 module: "lm_head" })");
  const auto step = Parse<v1::Step>(R"(step: 3 deltas {
      a_delta: [0.1, 1] b_delta: [2, 3] adapter_norm: [4, 5] adapter_ratio: [6, 7] })");
  EXPECT_THAT(DeltaHeatMap(step, preparation, "b_delta", {}),
              HasSubstr("      q         lm_head\n   0 ▓2.00e+00\nhead           █3.00e+00\n"));
  EXPECT_THAT(DeltaJsonLines(step, preparation),
              testing::StartsWith(R"({"step":3,"layer":0,"module":"q_proj","a_delta":0.1,)"));
  EXPECT_FALSE(HasDeltas(step, v1::Preparation()));
}

TEST(ViewsTest, APreviewWithoutTextMarksTheTrainedIds) {
  const auto row = Parse<v1::PreviewRow>("input_ids: [5, 6, 7, 8] labels: [-100, 6, 7, -100]");
  EXPECT_EQ(PreviewText(row, 1, {}), "\nrow 1: 4 tokens, 2 trained\n5 ⟦6 7⟧ 8\n");
}

TEST(DevicesTest, AListHasCountsAndSizes) {
  EXPECT_THAT(Must(trainctl::ParseDevices("80GiB, 2x40GB")),
              testing::ElementsAre(80 * kGiB, 40'000'000'000, 40'000'000'000));
  for (const char* list : {"", "8", "8x80", "0x1GiB", "x1GiB", "1GiB,", "4096x1GiB,1GiB"}) {
    EXPECT_THAT(trainctl::ParseDevices(list), IsBadInput("--devices takes")) << list;
  }
}

}  // namespace
}  // namespace traind::views
