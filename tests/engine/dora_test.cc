// What the comparison of DoRA with PEFT cannot reach.

#include "engine/ops/dora.h"

#include <cmath>

#include "tests/engine/tiny_job.h"

namespace traind::engine {
namespace {

// The head has two slices. The keys and the gates have no adapter, and lie beside ones that have.
TinyJob DoraJob(double dropout = 0) {
  TinyJob job;
  job.request.lora.use_dora = true;
  job.request.lora.dropout = dropout;
  job.request.lora.targets = Must(ResolveTargets(
      job.request.model, {"q_proj", "v_proj", "o_proj", "up_proj", "down_proj", "lm_head"}));
  return job;
}

// Alone, a step takes two micro-batches.
void GiveLongRows(TinyJob& job) {
  job.rows.clear();
  for (int i = 0; i < 6; ++i) job.rows.push_back(RandomRow(i, 400 + 9 * i, 390 + i));
  job.train.batches.global_batch_size = 5;
  job.train.total_steps = 2;
}

TEST(DoraTest, RanksMicroBatchesAndRecomputationChangeNothing) {
  for (const double dropout : {0.0, 0.1}) {
    TinyJob job = DoraJob(dropout);
    GiveLongRows(job);
    const Outcome alone = job.Run();
    job.ranks = 3;
    job.budget = job.BudgetThatRecomputes(2);
    ExpectSameTraining(job.Run(), alone);
  }
}

TEST(DoraTest, ThreadsChangeNoBit) {
  TinyJob job = DoraJob();
  job.request.dtype = DType::kBf16;
  const Outcome one = job.Run();
  job.threads = 3;
  ASSERT_OK(one.status);
  EXPECT_EQ(job.Run().adapter, one.adapter);
}

TEST(DoraTest, NormsAreComputedOnceForEachStepAndTheBasesOnlyOnce) {
  TinyJob job = DoraJob();
  GiveLongRows(job);
  job.request.lora.targets = Must(ResolveTargets(job.request.model, {"layers.0.mlp.down_proj"}));
  job.budget = job.BudgetThatRecomputes(2);
  int norms = 0, of_base = 0;
  job.spoil_ops = [&](int, Ops& ops) {
    ops.RowGains = [&, op = ops.RowGains](const RowGainsArgs& args) {
      // The comparison with the twins has other shapes.
      if (args.b.rows == job.request.model.hidden_size) {
        ++norms;
        of_base += args.weight.present();
      }
      op(args);
    };
  };
  ASSERT_OK(job.Run().status);
  EXPECT_EQ(norms, 1 + job.train.total_steps);
  EXPECT_EQ(of_base, 1);
}

TEST(DoraTest, FreshMagnitudesAreTheRowsNormsOnAnyNumberOfRanks) {
  TinyJob job = DoraJob();
  job.fresh_adapters = true;
  job.train.learning_rate = 0;
  const Outcome alone = job.Run();
  ASSERT_OK(alone.status);
  for (const AdapterSlot& slot : LayOutAdapters(job.request.model, job.request.lora).slots) {
    std::vector<float> row(slot.in);
    ASSERT_OK(SeededWeights().Read(WeightName(job.request.model, slot.id), (slot.out - 1) * slot.in,
                                   slot.in, DType::kF32, row.data()));
    double norm = 0;
    for (const double value : row) norm = std::hypot(norm, value);
    EXPECT_NEAR(alone.adapter[slot.magnitude_offset + slot.out - 1], norm, 1e-6);
  }
  job.ranks = 3;
  EXPECT_EQ(job.Run().adapter, alone.adapter);
}

}  // namespace

}  // namespace traind::engine
