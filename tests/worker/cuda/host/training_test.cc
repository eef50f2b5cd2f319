// Whole jobs, planned for a GPU and run on its kernels as the host plays them.

#include "tests/worker/cuda/training.h"

#include "tests/worker/cuda/heap_device.h"
#include "tests/worker/cuda/host/host_gemm.h"
#include "tests/worker/cuda/host/host_queue.h"
#include "worker/engine/cuda/kernels/table.h"
#include "worker/engine/ops/reference/reference_ops.h"

namespace traind::engine {
namespace {

constexpr char kQwen3[] =
    R"("model_type": "qwen3", "head_dim": 16, "attention_bias": true, "tie_word_embeddings": false)";

// The twins stand in for LibTorch's fused attention.
template <typename Args>
auto OwnWhereCapped(std::function<void(const Args&)> own, std::function<void(const Args&)> twin) {
  return [=](const Args& args) {
    if constexpr (std::is_same_v<Args, AttentionArgs>) {
      (args.soft_cap > 0 ? own : twin)(args);
    } else {
      (args.forward.soft_cap > 0 ? own : twin)(args);
    }
  };
}

void ExpectTheCpusCurve(DType dtype, const TinyTraining& training) {
  Ops ops = kernels::MakeOps(kernels::HostQueue{}, RunGemmOnHost, HeapTemporary);
  const Ops twins = ReferenceOps(DeviceKind::kCpu, /*threads=*/1);
  ops.Attention = OwnWhereCapped(ops.Attention, twins.Attention);
  ops.AttentionBackward = OwnWhereCapped(ops.AttentionBackward, twins.AttentionBackward);
  HeapDevice played(/*misalignment=*/0, ops);
  ExpectTheCpusCurve(played, DeviceKind::kCuda, dtype, training);
}

TEST(GpuTraining, Fp32WithDropoutAndAnAdapterOnTheHeadFollowsTheCpu) {
  ExpectTheCpusCurve(DType::kF32,
                     {kQwen3, {"q_proj", "v_proj", "down_proj", "lm_head"}, 0.1, 1e-2});
}

TEST(GpuTraining, Bf16ActivationsFollowTheCpu) {
  ExpectTheCpusCurve(DType::kBf16, {kQwen3, {"all-linear"}, 0, 1e-2});
  ExpectTheCpusCurve(DType::kBf16, {kQwen3, {"k_proj", "up_proj", "lm_head"}, 0.1, 1e-2});
}

TEST(GpuTraining, OtherFamiliesFollowTheCpu) {
  for (const TinyTraining& training : OtherFamilies()) {
    for (const DType dtype : {DType::kF32, DType::kBf16}) ExpectTheCpusCurve(dtype, training);
  }
}

}  // namespace
}  // namespace traind::engine
