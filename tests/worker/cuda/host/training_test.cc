// Whole jobs, planned for a GPU and run on its kernels as the host plays them.

#include <string>
#include <vector>

#include "bench/gpu/random_job.h"
#include "tests/support/testing.h"
#include "tests/worker/cuda/heap_device.h"
#include "tests/worker/cuda/host/host_gemm.h"
#include "tests/worker/cuda/host/host_queue.h"
#include "worker/engine/cuda/kernels/table.h"
#include "worker/engine/device/cpu_device.h"
#include "worker/engine/ops/reference/reference_ops.h"
#include "worker/engine/parallel/single_rank.h"
#include "worker/engine/train/session.h"

namespace traind::engine {
namespace {

constexpr char kConfig[] = R"({
  "model_type": "qwen3", "vocab_size": 50, "hidden_size": 16, "intermediate_size": 24,
  "num_hidden_layers": 2, "num_attention_heads": 2, "num_key_value_heads": 1, "head_dim": 16,
  "attention_bias": true, "tie_word_embeddings": false})";

struct Adapted {
  std::vector<std::string> modules;
  double dropout;
};

std::vector<StepReport> Train(Device& device, DeviceKind planned_for, DType dtype,
                              const Adapted& adapted) {
  const TempFolder folder;
  const bench::RandomJob job{.config_json = kConfig,
                             .lengths = {9, 2, 14},
                             .steps = 3,
                             .device = planned_for,
                             .dtype = dtype,
                             .budgets = {int64_t{4} << 30},
                             .dropout = adapted.dropout,
                             .learning_rate = 1e-2};
  RankTask task = Must(bench::PrepareTask(job, folder / "tokens"));
  task.request.lora.targets = Must(ResolveTargets(task.request.model, adapted.modules));
  SingleRank rank;
  bench::RandomWeights weights;
  bench::StepLog log;
  EXPECT_THAT(Must(RunRankOn(task, device, rank, &weights, log)).fallbacks, testing::IsEmpty());
  return log.steps;
}

void ExpectTheCpusCurve(DType dtype, const Adapted& adapted, double loss_error, double norm_error) {
  Ops ops = kernels::MakeOps(kernels::HostQueue{}, RunGemmOnHost, HeapTemporary);
  const Ops twins = ReferenceOps(DeviceKind::kCpu, /*threads=*/1);
  ops.Attention = twins.Attention;
  ops.AttentionBackward = twins.AttentionBackward;
  HeapDevice played(/*misalignment=*/0, ops);
  const auto got = Train(played, DeviceKind::kCuda, dtype, adapted);
  const auto want = Train(*OpenCpuDevice(/*threads=*/1), DeviceKind::kCpu, DType::kF32, adapted);
  ASSERT_EQ(got.size(), 3);
  for (size_t i = 0; i < got.size(); ++i) {
    EXPECT_NEAR(got[i].loss, want.at(i).loss, loss_error) << "step " << i + 1;
    EXPECT_NEAR(got[i].grad_norm / want.at(i).grad_norm, 1, norm_error) << "step " << i + 1;
  }
}

TEST(GpuTraining, Fp32WithDropoutAndAnAdapterOnTheHeadFollowsTheCpu) {
  ExpectTheCpusCurve(DType::kF32, {{"q_proj", "v_proj", "down_proj", "lm_head"}, 0.1}, 1e-4, 1e-3);
}

TEST(GpuTraining, Bf16ActivationsFollowTheCpu) {
  ExpectTheCpusCurve(DType::kBf16, {{"all-linear"}, 0}, 0.02, 0.05);
  ExpectTheCpusCurve(DType::kBf16, {{"k_proj", "up_proj", "lm_head"}, 0.1}, 0.02, 0.05);
}

}  // namespace
}  // namespace traind::engine
