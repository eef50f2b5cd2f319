// What the comparison with PEFT cannot reach, for each shape of block.

#include "absl/strings/str_cat.h"
#include "model/adapters/target_names.h"
#include "tests/engine/tiny_job.h"

namespace traind::engine {
namespace {

class FamilyTest : public testing::TestWithParam<const char*> {
 protected:
  FamilyTest() {
    job_.SetModel(GetParam());
    job_.request.lora.dropout = 0.1;
  }

  TinyJob job_;
};

TEST_P(FamilyTest, RecomputingGivesTheSameGradients) {
  const Outcome kept = job_.Run();
  ASSERT_OK(kept.status);
  job_.budget = job_.BudgetThatRecomputes(2);
  ExpectSameTraining(job_.Run(), kept);
}

TEST_P(FamilyTest, TheTwinsTrainAlike) {
  const Outcome fused = job_.Run();
  job_.request.reference_ops = true;
  ExpectSameTraining(job_.Run(), fused);
}

TEST_P(FamilyTest, DoraTrainsAlikeWhenRecomputedAndByTheTwins) {
  LoraConfig& lora = job_.request.lora;
  lora.use_dora = true;
  // AdamW turns rounding in a tiny gradient into a whole step, which Gemma 4's unscaled attention
  // magnifies.
  job_.train.learning_rate = 1e-4;
  std::erase_if(lora.targets,
                [&](ModuleId id) { return IsBareParameter(job_.request.model, id.module); });
  const Outcome kept = job_.Run();
  job_.budget = job_.BudgetThatRecomputes(2);
  ExpectSameTraining(job_.Run(), kept);
  job_.budget = TinyJob().budget;
  job_.request.reference_ops = true;
  ExpectSameTraining(job_.Run(), kept);
}

TEST_P(FamilyTest, ABf16BaseGivesNearlyTheSameLoss) {
  const Outcome exact = job_.Run();
  job_.request.dtype = DType::kBf16;
  const Outcome rounded = job_.Run();
  ASSERT_OK(exact.status);
  ASSERT_OK(rounded.status);
  EXPECT_NE(rounded.steps[0].loss, exact.steps[0].loss);
  EXPECT_NEAR(rounded.steps[0].loss, exact.steps[0].loss, 0.02);
}

INSTANTIATE_TEST_SUITE_P(Blocks, FamilyTest, testing::ValuesIn(kLayerShapes));

}  // namespace
}  // namespace traind::engine
