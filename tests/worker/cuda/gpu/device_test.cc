// Tests that need a GPU. TRAIND_TEST_DEVICE=cuda makes its absence a failure, and =cpu runs them on
// the CPU back end, which checks only the tests themselves.

#include <cstdlib>
#include <numeric>
#include <string_view>
#include <vector>

#include "tests/support/testing.h"
#include "tests/worker/cuda/training.h"
#include "tests/worker/cuda/twins.h"
#include "tests/worker/engine/twin_forms.h"
#include "worker/engine/checks/trial.h"
#include "worker/engine/cuda/cuda_backend.h"
#include "worker/engine/device/cpu_device.h"

namespace traind::engine {
namespace {

class GpuTest : public testing::Test {
 protected:
  void SetUp() override {
    const char* const chosen = std::getenv("TRAIND_TEST_DEVICE");
    if (chosen == nullptr && Must(ListCudaDevices()).empty()) GTEST_SKIP() << "there is no GPU";
    on_gpu_ = chosen == nullptr || std::string_view(chosen) != "cpu";
    device_ = on_gpu_ ? Must(OpenCudaDevice(0)) : OpenCpuDevice(/*threads=*/2);
    ops_ = device_->FusedOps();
  }

  // The CPU's activations are always fp32.
  DType narrow() const { return on_gpu_ ? DType::kBf16 : DType::kF32; }

  // An op of each kind that a graph must hold: a library's, ATen's with temporaries, and ours.
  std::function<void()> Layer(Trial& trial, std::span<const int32_t> offsets) const {
    constexpr int64_t kHead = 64, kWidth = 4 * kHead;
    const int64_t tokens = offsets.back();
    const Matrix x = trial.Random(narrow(), tokens, kWidth);
    const Matrix weight = trial.Random(narrow(), 3 * kWidth, kWidth, 0.1f);
    const Matrix qkv = trial.Random(narrow(), tokens, 3 * kWidth);
    const AttentionArgs attention{qkv.Cols(0, kWidth),
                                  qkv.Cols(kWidth, kWidth),
                                  qkv.Cols(2 * kWidth, kWidth),
                                  kHead,
                                  /*window=*/0,
                                  offsets,
                                  trial.Indices({offsets.begin(), offsets.end()}),
                                  trial.Random(narrow(), tokens, kWidth),
                                  trial.Dense(4, tokens)};
    const NormArgs norm{attention.out, trial.Random(narrow(), 1, kWidth), 1e-5f, x};
    return [=, this] {
      ops_.Multiply({.main = {x, weight.Transposed()}, .out = qkv});
      ops_.Attention(attention);
      ops_.RmsNorm(norm);
    };
  }

  bool on_gpu_ = false;
  std::unique_ptr<Device> device_;
  Ops ops_;
};

TEST_F(GpuTest, OpsMatchTheirTwinsAtAwkwardSizes) {
  for (const DType dtype : {DType::kF32, narrow()}) {
    for (const int64_t width : {31, 32, 33}) {
      const TwinShapes shapes{.hidden = width,
                              .intermediate = 3 * width,
                              .head_dim = width / 2 * 2,
                              .window = 9,
                              .vocab_slice = width,
                              .r = width - 16};
      EXPECT_EQ(MismatchesOf(*device_, ops_, dtype, shapes), "") << NameOf(dtype) << ", " << width;
    }
    EXPECT_EQ(MismatchesOf(*device_, ops_, dtype, {.lengths = {1, 1, 1}}), "") << NameOf(dtype);
  }
}

TEST_F(GpuTest, OpsMatchTheirTwinsInTheFormsOfEveryFamily) {
  for (const DType dtype : {DType::kF32, narrow()}) {
    for (const TwinForms& forms : kOtherForms) {
      const TwinShapes shapes{.hidden = 33, .head_dim = 24, .window = 9, .forms = forms};
      EXPECT_EQ(MismatchesOf(*device_, ops_, dtype, shapes), "") << NameOf(dtype);
    }
  }
}

// Gemma 2's caps, Gemma 3's heads of 256 through FlashAttention, Falcon-7B's 71 heads, and
// Qwen3-MoE's router.
TEST_F(GpuTest, OpsMatchTheirTwinsAtOtherFamiliesShapes) {
  if (!on_gpu_) GTEST_SKIP() << "too slow on a CPU";
  const TwinShapes families[] = {
      {.lengths = {1, 129, 1100},
       .hidden = 2304,
       .heads = 8,
       .kv_heads = 4,
       .head_dim = 256,
       .window = 700,
       .forms = kOtherForms.front()},
      {.lengths = {129, 382},
       .hidden = 1152,
       .heads = 4,
       .kv_heads = 1,
       .head_dim = 256,
       .window = 100,
       .forms = {.scales_scores = true}},
      {.hidden = 4544,
       .intermediate = 2048,
       .heads = 71,
       .kv_heads = 1,
       .head_dim = 64,
       .forms = {.activation = Activation::kGelu, .gated = false}},
      {.hidden = 2048, .intermediate = 768, .forms = {.experts = 128, .experts_per_token = 8}}};
  for (const TwinShapes& shapes : families) {
    EXPECT_EQ(MismatchesOf(*device_, ops_, DType::kBf16, shapes), "") << shapes.hidden;
  }
}

TEST_F(GpuTest, OpsMatchTheirTwinsAtRealShapes) {
  if (!on_gpu_) GTEST_SKIP() << "too slow on a CPU";
  const TwinShapes llama_8b{.lengths = {1, 129, 382},
                            .hidden = 4096,
                            .intermediate = 14336,
                            .heads = 32,
                            .kv_heads = 8,
                            .head_dim = 128,
                            .window = 100,
                            .vocab_slice = 8192,
                            .r = 16};
  EXPECT_EQ(MismatchesOf(*device_, ops_, DType::kBf16, llama_8b), "");
  // On Hopper, these lengths go to cuDNN.
  const TwinShapes qwen_600m{.lengths = {511, 511},
                             .hidden = 1024,
                             .intermediate = 3072,
                             .heads = 16,
                             .kv_heads = 8,
                             .head_dim = 128,
                             .vocab_slice = 8192,
                             .r = 16};
  EXPECT_EQ(MismatchesOf(*device_, ops_, DType::kBf16, qwen_600m), "");
}

TEST_F(GpuTest, OtherFamiliesTrainAsOnTheCpu) {
  for (const TinyTraining& training : OtherFamilies()) {
    for (const DType dtype : {DType::kF32, narrow()})
      ExpectTheCpusCurve(*device_, device_->kind(), dtype, training);
  }
}

TEST_F(GpuTest, AReplayedGraphGivesTheBitsOfTheWorkItself) {
  constexpr int kRounds = 5;
  const std::vector<int32_t> ragged = {0, 7, 200}, even = {0, 512, 1024};
  Trial eager(*device_), replayed(*device_);
  const std::vector plain_layers = {Layer(eager, ragged), Layer(eager, even)};
  const std::vector graphed_layers = {Layer(replayed, ragged), Layer(replayed, even)};
  int runs = 0;
  for (int round = 0; round < kRounds; ++round) {
    for (const uint64_t key : {0, 1}) {
      plain_layers[key]();
      device_->Replay(key, [&] {
        ++runs;
        graphed_layers[key]();
      });
    }
  }
  EXPECT_EQ(replayed.Differences(eager, /*tolerance=*/0), std::nullopt);
  // On a GPU, each runs once as usual and once to be captured.
  EXPECT_EQ(runs, 2 * (on_gpu_ ? 2 : kRounds));
}

TEST_F(GpuTest, WorkThatCannotBeCapturedIsStillDoneEachTime) {
  Trial eager(*device_), replayed(*device_);
  const std::vector<int32_t> offsets = {0, 7, 200};
  const auto plain_layer = Layer(eager, offsets), graphed_layer = Layer(replayed, offsets);
  for (int round = 0; round < 3; ++round) {
    plain_layer();
    device_->Replay(0, [&] {
      graphed_layer();
      device_->Synchronize();
    });
  }
  EXPECT_EQ(replayed.Differences(eager, /*tolerance=*/0), std::nullopt);
}

TEST_F(GpuTest, AnUploadLargerThanTheStagingRingLeavesItsSourceFreeAtOnce) {
  std::vector<int32_t> sent(10'000'001);
  std::iota(sent.begin(), sent.end(), 0);
  const int64_t bytes = 4 * std::ssize(sent);
  const Buffer buffer = device_->Allocate(bytes);
  std::vector<int32_t> scratch = sent;
  device_->Upload(scratch.data(), buffer.get(), bytes);
  std::ranges::fill(scratch, -1);
  device_->Download(buffer.get(), scratch.data(), bytes);
  EXPECT_TRUE(scratch == sent);
}

TEST_F(GpuTest, ThePeakCountsABufferThatHasBeenFreed) {
  if (!on_gpu_) GTEST_SKIP() << "a CPU has no memory of its own";
  constexpr int64_t kBytes = 1 << 30;
  const int64_t before = device_->PeakBytes();
  device_->Allocate(kBytes);
  EXPECT_GT(device_->PeakBytes(), before + kBytes / 2);
}

}  // namespace
}  // namespace traind::engine
