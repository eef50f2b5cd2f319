#include <algorithm>
#include <cmath>
#include <numbers>

#include "common/random.h"
#include "engine/train/preference_scores.h"
#include "plan/mismatched_rows.h"
#include "tests/engine/tiny_job.h"

namespace traind::engine {
namespace {

ObjectiveOptions OptionsOfObjective(ObjectiveKind kind) { return {kind, .3, .1, .2, .5, .8, 1.5}; }

// Its prompts are few, so that rows share them too.
TinyJob PreferenceJob(ObjectiveKind kind) {
  TinyJob job;
  job.train.objective = OptionsOfObjective(kind);
  job.train.total_steps = 4;
  job.train.batches.global_batch_size = 7;
  job.request.share_prefixes = true;
  job.request.row_kind = job.train.objective.row_kind();
  const auto row_of = [&](int seed) {
    const auto answered = [&](int side) {
      Example row = RandomRow(seed % 3, 20 + 30 * (seed % 3), 0);
      const int length = 1 + static_cast<int>(Mix(seed, side) % 50);
      for (const int32_t id : RandomRow(100 + 2 * seed + side, length, 0).ids) {
        row.ids.push_back(id);
        row.labels.push_back(id);
      }
      return row;
    };
    Example row = answered(0), worse = answered(1);
    if (kind == ObjectiveKind::kKto) return Example{row.ids, row.labels, {}, {}, seed % 2 == 0};
    return Example{row.ids, row.labels, worse.ids, worse.labels};
  };
  job.rows.clear();
  for (int seed = 0; seed < 16; ++seed) job.rows.push_back(row_of(seed));
  for (int seed = 16; seed < 25; ++seed) job.eval_rows.push_back(row_of(seed));
  return job;
}

class PreferencesTest : public testing::TestWithParam<ObjectiveKind> {};

TEST_P(PreferencesTest, WeightsAreTheSlopesOfTheLoss) {
  const ObjectiveOptions options = OptionsOfObjective(GetParam());
  for (uint64_t seed = 0; seed < 200; ++seed) {
    const auto answer = [&](uint64_t side) {
      const double tokens = 1 + static_cast<double>(Mix(seed, side) % 30);
      const double log_prob = -tokens * (1.01 + SignedUniform(Mix(seed, 2 + side)));
      return ScoredAnswer{log_prob, tokens, log_prob + 9 * SignedUniform(Mix(seed, 4 + side))};
    };
    const ScoredRow row{.answers = {answer(0), answer(1)}, .desirable = seed % 2 == 0, .kl = 0.7};
    for (const int side : {0, 1}) {
      constexpr double kNudge = 1e-6;
      ScoredRow lower = row, higher = row;
      lower.answers[side].log_prob -= kNudge;
      higher.answers[side].log_prob += kNudge;
      const double slope =
          (LossOf(options, lower).loss - LossOf(options, higher).loss) / (2 * kNudge);
      EXPECT_NEAR(LossOf(options, row).weights[side], slope, 1e-6 * (1 + std::abs(slope))) << seed;
    }
  }
}

TEST_P(PreferencesTest, CertainAndHopelessAnswersStayFinite) {
  for (const double first : {0.0, -1e6}) {
    for (const double second : {0.0, -1e6}) {
      const RowLoss loss =
          LossOf(OptionsOfObjective(GetParam()), {.answers = {{{first, 3, -5}, {second, 2, -5}}}});
      EXPECT_TRUE(std::isfinite(loss.loss + loss.weights[0] + loss.weights[1]))
          << first << " " << second;
    }
  }
}

TEST_P(PreferencesTest, NeitherRanksNorMicroBatchesNorSharingChangeAStep) {
  const TinyJob job = PreferenceJob(GetParam());
  const Outcome want = job.Run();
  TinyJob spread = job, tight = job, apart = job;
  spread.ranks = 3;
  tight.budget = job.BudgetThatRecomputes(2);
  apart.request.share_prefixes = false;
  for (const TinyJob& other : {spread, tight, apart}) {
    const Outcome got = other.Run();
    ASSERT_NO_FATAL_FAILURE(ExpectSameTraining(got, want));
    EXPECT_NEAR(*got.steps.back().eval_loss, *want.steps.back().eval_loss, 2e-5);
    EXPECT_NEAR(*got.steps.back().rewards->margin, *want.steps.back().rewards->margin, 1e-4);
  }
}

INSTANTIATE_TEST_SUITE_P(Objectives, PreferencesTest,
                         testing::Values(ObjectiveKind::kDpo, ObjectiveKind::kIpo,
                                         ObjectiveKind::kSimpo, ObjectiveKind::kOrpo,
                                         ObjectiveKind::kKto));

TEST(PreferenceReferenceTest, IsTheModelThatTheJobStartsFrom) {
  for (const bool fresh : {false, true}) {
    TinyJob job = PreferenceJob(ObjectiveKind::kDpo);
    job.fresh_adapters = fresh;
    job.train.objective.sft_weight = 0;
    job.train.total_steps = 30;
    job.train.learning_rate = 3e-3;
    const Outcome outcome = job.Run();
    ASSERT_OK(outcome.status);
    EXPECT_DOUBLE_EQ(outcome.steps.front().loss, std::numbers::ln2);
    EXPECT_EQ(outcome.steps.front().rewards->margin, 0);
    // Step 2's rows were first met after an update.
    EXPECT_NE(outcome.steps[1].rewards->margin, 0);
    EXPECT_GT(*outcome.steps[28].rewards->margin, 0.5);
    EXPECT_EQ(outcome.steps[28].rewards->accuracy, 1);
  }
}

TEST(MismatchedRowsTest, EachRowHasTheAnswerBeforeItInItsStep) {
  EXPECT_THAT(PartnersOf(7, {.global_batch_size = 3}), testing::ElementsAre(2, 0, 1, 5, 3, 4, 6));
}

TEST(MismatchedRowsTest, TheAnswerIsOfAnotherPromptWhereTheStepHasOne) {
  constexpr int32_t kNo = kUntrained;
  const TempFolder folder;
  TokenFileWriter writer = Must(TokenFileWriter::Create(folder / "tokens"));
  ASSERT_OK(writer.Add({{4, 5, 6, 7}, {kNo, 5, kNo, 7}}));
  ASSERT_OK(writer.Add({{1, 2, 8}, {kNo, kNo, 8}}));
  ASSERT_OK(writer.Add({{1, 2, 3}, {kNo, kNo, 3}}));
  ASSERT_OK(writer.Finish());
  const TokenFile file = Must(TokenFile::Open(folder / "tokens"));
  const std::vector<int64_t> together = {2, 0, 1}, apart = {0, 2, 1};
  EXPECT_THAT(Must(Mismatch(file, together, 2, 9)).ids, testing::ElementsAre(1, 2, 5, 6, 7));
  EXPECT_THAT(Must(Mismatch(file, together, 1, 4)).labels, testing::ElementsAre(kNo, kNo, 5, kNo));
  EXPECT_THAT(Must(Mismatch(file, apart, 2, 9)).ids, testing::ElementsAre(1, 2, 8));
}

TEST(PreferenceScoresTest, KtoRanksEveryGoodAnswerAgainstEveryBadOne) {
  const ObjectiveOptions options = OptionsOfObjective(ObjectiveKind::kKto);
  std::vector<ScoredRow> rows;
  for (const auto& [log_prob, desirable] :
       {std::pair{-1.0, true}, {-3.0, true}, {-2.0, false}, {-4.0, false}}) {
    rows.push_back({.answers = {{{log_prob, 1, -2}}}, .desirable = desirable});
  }
  EXPECT_EQ(Summarize(options, rows).mean.rewards->accuracy, 0.75);
  const PreferenceScores of_bad = Summarize(options, std::span(rows).last(2));
  EXPECT_FALSE(of_bad.mean.rewards->accuracy || of_bad.mean.rewards->chosen_loss);
  EXPECT_EQ(of_bad.reference_loss, 2);
}

}  // namespace
}  // namespace traind::engine
