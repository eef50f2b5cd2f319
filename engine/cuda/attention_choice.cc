#include "engine/cuda/attention_choice.h"

#include <algorithm>
#include <bit>

#include "common/bytes.h"
#include "plan/plan.h"

namespace traind::engine {
namespace {

constexpr int kHopper = 9;
constexpr int kDataCentreBlackwell = 10;

bool HasAlignedRows(const Matrix& matrix) {
  return reinterpret_cast<uintptr_t>(matrix.data) % 16 == 0 && matrix.row_stride % 8 == 0;
}

}  // namespace

bool SuitsFlash(const AttentionArgs& args) {
  return args.soft_cap == 0 && args.q.dtype == DType::kBf16 && args.head_dim % 8 == 0 &&
         args.head_dim <= 256 && HasAlignedRows(args.q) && HasAlignedRows(args.k) &&
         HasAlignedRows(args.v);
}

// LibTorch gives cuDNN no window, and aligns its causal mask with the first key. Its call for
// packed sequences builds a plan every time, so it is not used.
int64_t CudnnSequences(const AttentionArgs& args, int major) {
  if ((major != kHopper && major != kDataCentreBlackwell) || args.length_bound > 0 ||
      (args.head_dim != 64 && args.head_dim != 128)) {
    return 0;
  }
  const auto unsuited =
      std::ranges::adjacent_find(args.host_offsets, [&](int64_t first, int64_t end) {
        return end - first < kLongRow || (args.window > 0 && args.window < end - first);
      });
  return std::min(unsuited - args.host_offsets.begin(), std::ssize(args.host_offsets) - 1);
}

// cuDNN builds a plan for each new length, so it gets about eight for each doubling. A row that was
// cut to a round length comes often, without its last token, and is given as it is.
int64_t CudnnLength(int64_t length) {
  const int64_t round = RoundUp(length, std::bit_floor<uint64_t>(length) / 8);
  return round == length + 1 ? length : round;
}

}  // namespace traind::engine
