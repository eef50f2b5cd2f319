// How attention's arguments reach ATen and its results come back, over attention_stand_ins.cc.

#include "worker/engine/cuda/attention.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <vector>

#include "tests/worker/cuda/attention_stand_ins.h"
#include "tests/worker/cuda/heap_device.h"
#include "tests/worker/cuda/twins.h"
#include "worker/engine/cuda/attention_choice.h"

namespace traind::engine {
namespace {

constexpr int kAmpere = 8;
constexpr int kHopper = 9;

std::string MismatchesOn(int major, DType dtype, const TwinShapes& shapes) {
  HeapDevice device;
  Ops ops;
  ops.Copy = ReferenceOps(DeviceKind::kCpu, /*threads=*/1).Copy;
  AddAttention({.kind = DeviceKind::kCpu, .major = major}, ops);
  return MismatchesOf(device, ops, dtype, shapes);
}

TEST(GpuAttention, PackedRowsWithAWindowMatchTheTwinThroughFlash) {
  EXPECT_EQ(MismatchesOn(kAmpere, DType::kBf16, {.window = 5}), "");
  EXPECT_EQ(MismatchesOn(kAmpere, DType::kBf16, {.heads = 8, .kv_heads = 1, .head_dim = 128}), "");
}

TEST(GpuAttention, RowsOfOneLengthMatchTheTwinThroughCudnn) {
  testing::internal::CaptureStderr();
  EXPECT_EQ(MismatchesOn(kHopper, DType::kBf16, {.lengths = {511, 511}, .head_dim = 64}), "");
  EXPECT_EQ(testing::internal::GetCapturedStderr(), "");
}

TEST(GpuAttention, AModelsOwnScaleReachesFlashAndCudnn) {
  const TwinForms forms{.scales_scores = true};
  testing::internal::CaptureStderr();
  EXPECT_EQ(MismatchesOn(kAmpere, DType::kBf16, {.head_dim = 256, .forms = forms}), "");
  EXPECT_EQ(MismatchesOn(kHopper, DType::kBf16, {.lengths = {511}, .head_dim = 64, .forms = forms}),
            "");
  EXPECT_EQ(testing::internal::GetCapturedStderr(), "");
}

TEST(GpuAttention, ASoftCapStaysWithOurOwnKernels) {
  HeapDevice device;
  Ops ops = ReferenceOps(DeviceKind::kCpu, /*threads=*/1);
  AddAttention({.kind = DeviceKind::kCpu, .major = kHopper}, ops);
  const Ops attention{.Attention = ops.Attention, .AttentionBackward = ops.AttentionBackward};
  EXPECT_EQ(MismatchesOf(device, attention, DType::kBf16, {.forms = {.caps_scores = true}}), "");
}

TEST(GpuAttention, AFaultInCudnnIsNamedAndFlashRunsInstead) {
  cudnn_stand_in_window = 300;
  testing::internal::CaptureStderr();
  EXPECT_EQ(MismatchesOn(kHopper, DType::kBf16, {.lengths = {511, 511}, .head_dim = 64}), "");
  EXPECT_THAT(testing::internal::GetCapturedStderr(), testing::HasSubstr("without cuDNN"));
  cudnn_stand_in_window = -1;
}

TEST(GpuAttention, WhatNoKernelTakesGoesToTheTwin) {
  EXPECT_EQ(MismatchesOn(kHopper, DType::kF32, {}), "");
}

AttentionKernel ChoiceFor(int major, const std::vector<int32_t>& offsets, int64_t head_dim = 128,
                          int64_t window = 0, DType dtype = DType::kBf16) {
  const Matrix rows = Matrix::Dense(nullptr, dtype, offsets.back(), 8 * head_dim);
  return ChooseAttention({rows, rows, rows, head_dim, window, offsets}, major);
}

TEST(GpuAttention, CudnnGetsOnlyRoundEqualLengthsWithoutAWindowOnHopper) {
  using enum AttentionKernel;
  EXPECT_EQ(ChoiceFor(kHopper, {0, 2048, 4096}), kCudnn);
  EXPECT_EQ(ChoiceFor(kHopper, {0, 2048, 4096}, 128, /*window=*/4096), kCudnn);
  EXPECT_EQ(ChoiceFor(kHopper, {0, 2048, 4096}, 128, /*window=*/1024), kFlash);
  EXPECT_EQ(ChoiceFor(kHopper, {0, 4095}), kCudnn);
  EXPECT_EQ(ChoiceFor(kAmpere, {0, 2048, 4096}), kFlash);
  EXPECT_EQ(ChoiceFor(kHopper, {0, 1024, 4096}), kFlash);
  EXPECT_EQ(ChoiceFor(kHopper, {0, 2000}), kFlash);
  EXPECT_EQ(ChoiceFor(kHopper, {0, 2048}, /*head_dim=*/20), kTwin);
  EXPECT_EQ(ChoiceFor(kHopper, {0, 2048}, 128, 0, DType::kF32), kTwin);
}

}  // namespace
}  // namespace traind::engine
