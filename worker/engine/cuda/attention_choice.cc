#include "worker/engine/cuda/attention_choice.h"

#include <algorithm>

namespace traind::engine {
namespace {

constexpr int kHopper = 9;

// cuDNN builds a plan for each new shape, so it gets only lengths that are likely to come again:
// round ones, with or without the last token, which predicts nothing and is not fed in.
bool IsRound(int64_t length) { return length % 512 == 0 || length % 512 == 511; }

bool HasAlignedRows(const Matrix& matrix) {
  return reinterpret_cast<uintptr_t>(matrix.data) % 16 == 0 && matrix.row_stride % 8 == 0;
}

bool SuitsFlash(const AttentionArgs& args) {
  return args.q.dtype == DType::kBf16 && args.head_dim % 8 == 0 && args.head_dim <= 256 &&
         HasAlignedRows(args.q) && HasAlignedRows(args.k) && HasAlignedRows(args.v);
}

// LibTorch gives cuDNN no window, and aligns its causal mask with the first key.
bool SuitsCudnn(const AttentionArgs& args) {
  const int64_t length = LongestSequence(args);
  const bool equal_lengths = length * (std::ssize(args.host_offsets) - 1) == args.q.rows;
  return equal_lengths && IsRound(length) && args.k.rows == args.q.rows &&
         (args.window == 0 || args.window >= length) &&
         (args.head_dim == 64 || args.head_dim == 128);
}

}  // namespace

AttentionKernel ChooseAttention(const AttentionArgs& args, int major) {
  if (args.soft_cap > 0) return AttentionKernel::kStrips;
  if (!SuitsFlash(args)) return AttentionKernel::kTwin;
  return major == kHopper && SuitsCudnn(args) ? AttentionKernel::kCudnn : AttentionKernel::kFlash;
}

int64_t LongestSequence(const AttentionArgs& args) {
  int32_t longest = 0;
  for (size_t i = 1; i < args.host_offsets.size(); ++i) {
    longest = std::max(longest, args.host_offsets[i] - args.host_offsets[i - 1]);
  }
  return longest;
}

}  // namespace traind::engine
