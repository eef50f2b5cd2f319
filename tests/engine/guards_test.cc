#include "engine/train/guards.h"

#include <cmath>

#include "absl/strings/str_cat.h"
#include "common/random.h"
#include "engine/train/schedule.h"
#include "tests/engine/tiny_job.h"

namespace traind::engine {
namespace {

using ::testing::AllOf;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;
using ::testing::StartsWith;

// Made-up steps of two adapters, healthy unless a test changes them.
class GuardsTest : public testing::Test {
 protected:
  // Takes a step of this loss. The history goes through a checkpoint each time.
  void Step(double loss, std::optional<double> eval_loss = std::nullopt) {
    ++report_.step;
    report_.loss = loss;
    report_.learning_rate = LearningRateAt(options_, report_.step);
    report_.deltas[1].adapter_ratio += static_cast<float>(growth_ * report_.learning_rate);
    if (eval_loss) {
      history_.eval_steps.push_back(static_cast<double>(report_.step));
      history_.eval_losses.push_back(*eval_loss);
    }
    Guards guards(model_, options_, history_);
    checkup_.is_final = report_.step == options_.total_steps;
    const bool checks_up = guards.NeedsCheckup(report_, checkup_.is_final);
    checkups_ += checks_up;
    for (const GuardAlarm& alarm :
         guards.Check(report_, tokens_, eval_loss.has_value(),
                      checks_up ? std::optional(checkup_) : std::nullopt)) {
      alarms_.push_back(
          absl::StrCat(alarm.stops_job ? "stop by " : "", alarm.name, ": ", alarm.message));
    }
    history_ = History::Unpack(history_.Pack());
  }

  void Steps(int count, double loss) {
    for (int i = 0; i < count; ++i) Step(loss);
  }

  const ModelConfig model_ = TinyJob().request.model;
  TrainOptions options_{.total_steps = 100'000,
                        .learning_rate = 2e-4,
                        .schedule = Schedule::kCosine,
                        .max_grad_norm = 1,
                        .guards = TinyJob().train.guards};
  History history_;
  StepReport report_{.deltas = {{{0, Module::kQuery}, 0.01f, 0.01f, 0, 0, 0.1f},
                                {{2, Module::kDown}, 0.01f, 0.01f, 0, 0, 0.5f}}};
  // Of the second adapter's ratio, for each unit of learning rate.
  double growth_ = 2;
  int64_t tokens_ = 2000;
  Checkup checkup_{.on_first_rows = 1, .trained_tokens = 2000, .on_text = 3, .of_base_on_text = 3};
  int checkups_ = 0;
  std::vector<std::string> alarms_;
};

TEST_F(GuardsTest, PreferencesAreJudgedByTheLossOfTheBetterAnswers) {
  options_.objective.kind = ObjectiveKind::kIpo;
  options_.guards.likelihood_collapse = GuardAction::kWarn;
  report_.rewards = {.chosen_loss = 1.5};
  report_.reference_loss = 1.5;
  Steps(10, 2);
  Step(40);
  // Harder rows, which the reference finds as hard; and then one odd step.
  report_.rewards->chosen_loss = report_.reference_loss = 2.3;
  Steps(5, 2);
  report_.reference_loss = 1;
  Step(2);
  EXPECT_THAT(alarms_, IsEmpty());
  Steps(8, 0.1);
  EXPECT_THAT(alarms_, ElementsAre(AllOf(StartsWith("likelihood_collapse: at step 20,"),
                                         HasSubstr("3.7 times less likely"))));
}

TEST_F(GuardsTest, WithNoReferenceTheFirstStepStandsInForOne) {
  options_.objective.kind = ObjectiveKind::kSimpo;
  options_.guards = {.likelihood_collapse = GuardAction::kStop};
  for (const double loss : {1.0, 1.8, 1.8, 1.8, 1.8, 1.8, 2.0, 2.0, 2.0, 2.0}) {
    EXPECT_THAT(alarms_, IsEmpty());
    report_.rewards = {.chosen_loss = loss};
    Step(0.5);
  }
  EXPECT_THAT(alarms_, ElementsAre(StartsWith("stop by likelihood_collapse: at step 10,")));
}

TEST_F(GuardsTest, ALongWarmUpDoesNotHideARuinousRate) {
  options_.warmup_steps = 3000;
  Steps(10, 2);
  EXPECT_THAT(alarms_, IsEmpty());
  options_.learning_rate *= 1000;
  Steps(10, 2);
  EXPECT_THAT(alarms_, ElementsAre(AllOf(HasSubstr("explosion: at step 11"), HasSubstr("layer 2"),
                                         HasSubstr("down_proj"), HasSubstr("learning_rate"))));
}

TEST_F(GuardsTest, AnAdapterThatSlowlyOutgrowsItsWeightHasExploded) {
  growth_ = 0.03 / options_.learning_rate;
  Steps(50, 2);
  EXPECT_THAT(alarms_, ElementsAre(HasSubstr("explosion: at step 34")));
}

TEST_F(GuardsTest, StopIfDivergedLetsALargeAdapterGoOnWhileItLearns) {
  options_.guards = {.explosion = GuardAction::kStopIfDiverged, .loss_spike = GuardAction::kIgnore};
  Step(2);
  Step(4);
  growth_ = 2 / options_.learning_rate;
  Steps(5, 1);
  EXPECT_THAT(alarms_, ElementsAre(StartsWith("explosion: at step 3")));
  Step(4);
  EXPECT_THAT(alarms_, ElementsAre(testing::_, StartsWith("stop by explosion: at step 8")));
}

TEST_F(GuardsTest, StopIfDivergedStopsAHugeAdapterWhateverTheLoss) {
  options_.guards.explosion = GuardAction::kStopIfDiverged;
  growth_ = 200 / options_.learning_rate;
  Step(2);
  EXPECT_THAT(alarms_, ElementsAre(StartsWith("stop by explosion: at step 1")));
}

TEST_F(GuardsTest, ALargeAdapterThatMeetsHarderRowsHasNotDiverged) {
  options_.guards = {.explosion = GuardAction::kStopIfDiverged, .loss_spike = GuardAction::kIgnore};
  report_.deltas[1].adapter_ratio = 2;
  Step(0.05);
  Steps(20, 1.5);
  EXPECT_THAT(alarms_, ElementsAre(StartsWith("explosion: at step 1")));
}

TEST_F(GuardsTest, AModelThatLostItsLanguageHasDivergedThoughItsLossFell) {
  options_.guards.explosion = GuardAction::kStopIfDiverged;
  growth_ = 0.2 / options_.learning_rate;
  checkup_.on_text = 7;
  Step(11);
  Steps(7, 1);
  EXPECT_THAT(alarms_,
              ElementsAre(StartsWith("explosion"), AllOf(StartsWith("stop by explosion: at step 8"),
                                                         HasSubstr("from 3.00 to 7.00"))));
}

TEST_F(GuardsTest, AModelThatTradedItsLanguageForItsRowsHasNotDiverged) {
  options_.guards.explosion = GuardAction::kStopIfDiverged;
  growth_ = 0.2 / options_.learning_rate;
  checkup_.on_text = 7;
  checkup_.on_first_rows = 0.01;
  Step(11);
  Steps(20, 0.01);
  EXPECT_THAT(alarms_, ElementsAre(StartsWith("explosion")));
}

TEST_F(GuardsTest, ACalmRunOnRowsUnlikeTextHasNotDiverged) {
  options_.guards.explosion = GuardAction::kStopIfDiverged;
  options_.total_steps = 200;
  checkup_.on_text = 7;
  checkup_.on_first_rows = 5;
  Step(9);
  Steps(199, 5);
  EXPECT_EQ(checkups_, 1);
  EXPECT_THAT(alarms_, IsEmpty());
}

TEST_F(GuardsTest, ALastUpdateThatRuinsTheModelStopsTheJob) {
  options_.guards.explosion = GuardAction::kStopIfDiverged;
  options_.total_steps = 1;
  growth_ = 0.2 / options_.learning_rate;
  checkup_.on_first_rows = 6;
  Step(2);
  EXPECT_THAT(alarms_, ElementsAre(AllOf(StartsWith("stop by"), HasSubstr("from 2.00 to 6.00"))));
}

TEST_F(GuardsTest, AHealthyRunPaysForOneCheckup) {
  options_.guards.explosion = GuardAction::kStopIfDiverged;
  options_.total_steps = 200;
  Steps(200, 2);
  EXPECT_EQ(checkups_, 1);
  EXPECT_THAT(alarms_, IsEmpty());
}

TEST_F(GuardsTest, ASpikeIsNamedOnceAndAgainWhenAnotherComes) {
  Steps(20, 2);
  Steps(3, 4);
  Steps(40, 2);
  Step(4);
  EXPECT_THAT(alarms_, ElementsAre(AllOf(HasSubstr("loss_spike: at step 21"), HasSubstr("layer 2")),
                                   HasSubstr("loss_spike: at step 64")));
}

TEST_F(GuardsTest, ALossWorseThanGuessingNeedsNoHistory) {
  Step(2);
  Steps(5, 12);
  EXPECT_THAT(alarms_, ElementsAre(HasSubstr("loss_spike: at step 2")));
}

TEST_F(GuardsTest, TheNoiseOfSmallBatchesIsNoSpike) {
  for (uint64_t step = 0; step < 1000; ++step) {
    tokens_ = 2 + static_cast<int64_t>(Mix(1, step) % 30);
    double sum = 0;
    // Exponential, with a mean of 2.
    for (int64_t token = 0; token < tokens_; ++token) {
      sum -= 2 * std::log(0.5001 + SignedUniform(Mix(step, token)) / 2);
    }
    Step(sum / static_cast<double>(tokens_));
  }
  EXPECT_THAT(alarms_, IsEmpty());
}

TEST_F(GuardsTest, AnAdapterThatStandsStillIsDeadUnlessNothingIsLeftToLearn) {
  report_.deltas[0].a_delta = report_.deltas[0].b_delta = 0;
  Steps(20, 0.001);
  EXPECT_THAT(alarms_, IsEmpty());
  Steps(20, 0.1);
  EXPECT_THAT(alarms_, ElementsAre(AllOf(HasSubstr("dead_adapter: at step 30"),
                                         HasSubstr("layer 0"), HasSubstr("not moved"))));
}

TEST_F(GuardsTest, EvaluationMustRiseTwiceAndClearly) {
  history_.baseline = {3};
  for (const double loss : {2.0, 2.4, 1.9, 1.91, 1.92, 1.5, 1.6}) Step(2, loss);
  EXPECT_THAT(alarms_, IsEmpty());
  for (const double loss : {1.7, 1.8}) Step(2, loss);
  EXPECT_THAT(alarms_, ElementsAre(AllOf(HasSubstr("eval_rising: at step 8"),
                                         HasSubstr("from 1.500 at step 6"), HasSubstr("layer 2"))));
}

TEST_F(GuardsTest, ARunThatEndsWorseThanItBeganIsNamed) {
  options_.total_steps = 1;
  history_.baseline = {3};
  Step(2, 3.5);
  EXPECT_THAT(alarms_, ElementsAre(HasSubstr("from 3.000 at step 0")));
}

TEST_F(GuardsTest, SoIsOneThatStopsEarlyWithoutEverBeingBetter) {
  options_.patience = 1;
  history_.baseline = {3.4};
  for (const double loss : {6.0, 5.0, 5.1}) Step(2, loss);
  EXPECT_THAT(alarms_, ElementsAre(HasSubstr("eval_rising: at step 3")));
}

TEST(HistoryTest, AnImprovementWithinTheMarginIsStaleButStillTheBest) {
  const History history{.eval_losses = {3, 2, 2.5, 1.95, 1.9}};
  EXPECT_EQ(history.StaleEvaluations(0), 0);
  EXPECT_EQ(history.StaleEvaluations(0.08), 3);
  EXPECT_EQ(history.BestEvaluation(), 4);
}

}  // namespace
}  // namespace traind::engine
