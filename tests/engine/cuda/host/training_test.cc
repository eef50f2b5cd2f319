// Whole jobs, planned for a GPU and run on its kernels as the host plays them.

#include "tests/engine/cuda/training.h"

#include "engine/cuda/kernels/table.h"
#include "tests/engine/cuda/heap_device.h"
#include "tests/engine/cuda/host/host_gemm.h"
#include "tests/engine/cuda/host/host_queue.h"

namespace traind::engine {
namespace {

constexpr char kQwen3[] =
    R"("model_type": "qwen3", "head_dim": 16, "attention_bias": true, "tie_word_embeddings": false)";

void ExpectTheCpusCurve(DType dtype, const TinyTraining& training) {
  HeapDevice played(/*misalignment=*/0,
                    kernels::MakeOps(kernels::HostQueue{}, RunGemmOnHost, HeapTemporary));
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

TEST(GpuTraining, DoraFollowsTheCpu) {
  for (const TinyTraining& training : WithDora()) {
    for (const DType dtype : {DType::kF32, DType::kBf16}) ExpectTheCpusCurve(dtype, training);
  }
}

TEST(GpuTraining, OtherFamiliesFollowTheCpu) {
  for (const TinyTraining& training : OtherFamilies()) {
    for (const DType dtype : {DType::kF32, DType::kBf16}) ExpectTheCpusCurve(dtype, training);
  }
}

}  // namespace
}  // namespace traind::engine
