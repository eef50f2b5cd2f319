#ifndef TRAIND_ENGINE_OPS_REFERENCE_VIEWS_H_
#define TRAIND_ENGINE_OPS_REFERENCE_VIEWS_H_

#include <ATen/core/Tensor.h>
#include <ATen/ops/from_blob.h>

#include <algorithm>

#include "engine/ops/ops.h"
#include "plan/plan.h"

namespace traind::engine::reference {

// No temporary of a twin has many more elements than this.
inline constexpr int64_t kChunkElements = 1 << 21;

// Shows our matrices to ATen.
class Views {
 public:
  explicit Views(DeviceKind device) : device_(device == DeviceKind::kCpu ? at::kCPU : at::kCUDA) {}

  at::Tensor operator()(const Matrix& matrix) const {
    const at::ScalarType type = matrix.dtype == DType::kF32    ? at::kFloat
                                : matrix.dtype == DType::kBf16 ? at::kBFloat16
                                                               : at::kInt;
    return at::from_blob(matrix.data, {matrix.rows, matrix.cols},
                         {matrix.row_stride, matrix.col_stride}, at::dtype(type).device(device_));
  }
  at::Tensor Float(const Matrix& matrix) const { return (*this)(matrix).to(at::kFloat); }
  at::Tensor Indices(const Matrix& row) const { return (*this)(row).flatten().to(at::kLong); }

 private:
  at::Device device_;
};

// Calls body(first, count) for runs of `total` items, each of `width` elements.
template <typename Body>
void InChunks(int64_t total, int64_t width, const Body& body) {
  const int64_t most = std::max<int64_t>(1, kChunkElements / width);
  for (int64_t first = 0; first < total; first += most) body(first, std::min(most, total - first));
}

// A cap of 0 is none.
inline at::Tensor Capped(const at::Tensor& x, float cap) {
  return cap > 0 ? x.div(cap).tanh().mul(cap) : x;
}
// `grad` times the cap's slope, where it gave `capped`.
inline at::Tensor ThroughCap(const at::Tensor& grad, const at::Tensor& capped, float cap) {
  return cap > 0 ? grad.mul(capped.div(cap).square().neg().add(1)) : grad;
}

// Scramble, on 32-bit values held in 64 bits.
inline at::Tensor ScrambleAll(at::Tensor bits) {
  const auto fold = [&](int shift) { return bits.bitwise_xor(bits.bitwise_right_shift(shift)); };
  bits = bits.bitwise_and(0xffffffffL);
  bits = fold(16).mul(0x85ebca6bL).bitwise_and(0xffffffffL);
  bits = fold(13).mul(0xc2b2ae35L).bitwise_and(0xffffffffL);
  return fold(16);
}

// Each sets its own entries of the table.
void AddLayerOps(Views view, Ops& ops);
void AddMlpOps(Views view, Ops& ops);
void AddAttention(Views view, Ops& ops);
void AddShortConv(Views view, Ops& ops);
void AddDeltaRule(Views view, Ops& ops);
void AddTrainingOps(Views view, Ops& ops);
void AddChooseTokens(Views view, Ops& ops);
void AddAdafactor(Views view, Ops& ops);
void AddDora(Views view, Ops& ops);

}  // namespace traind::engine::reference

#endif  // TRAIND_ENGINE_OPS_REFERENCE_VIEWS_H_
