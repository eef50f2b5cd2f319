#ifndef TRAIND_ENGINE_CUDA_ATTENTION_CALL_H_
#define TRAIND_ENGINE_CUDA_ATTENTION_CALL_H_

#include <ATen/core/Tensor.h>
#include <ATen/ops/_flash_attention_backward.h>
#include <ATen/ops/_flash_attention_forward.h>
#include <ATen/ops/_scaled_dot_product_cudnn_attention.h>
#include <ATen/ops/_scaled_dot_product_cudnn_attention_backward.h>
#include <ATen/ops/constant_pad_nd.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/from_blob.h>
#include <c10/cuda/CUDAFunctions.h>

#include <algorithm>
#include <optional>
#include <span>
#include <tuple>
#include <vector>

#include "engine/cuda/attention_choice.h"
#include "engine/cuda/gathered_paths.h"

namespace traind::engine {

// A tensor of ATen's, and the matrix that its elements belong in, in the same order.
struct AttentionResult {
  at::Tensor value;
  Matrix place;
};
using AttentionResults = std::vector<AttentionResult>;

// Puts some consecutive sequences of one call to ATen's kernels, forward or backward, as tensors
// over the same memory.
class AttentionCall {
 public:
  AttentionCall(const AttentionArgs& args, int64_t first_sequence, int64_t sequences)
      : args_(args),
        first_sequence_(first_sequence),
        sequences_(sequences),
        first_(args.host_offsets[first_sequence]),
        rows_(args.host_offsets[first_sequence + sequences] - first_),
        longest_(std::max(args.length_bound,
                          Longest(args.host_offsets.subspan(first_sequence, sequences + 1)))) {}

  AttentionResults Flash(const AttentionArgs& /*forward*/) const {
    const at::Tensor offsets = Offsets();
    const auto result = at::_flash_attention_forward(
        Heads(Own(args_.q)), Heads(Own(args_.k)), Heads(Own(args_.v)), offsets, offsets, longest_,
        longest_, /*dropout_p=*/0.0, /*is_causal=*/true, /*return_debug_mask=*/false, Scale(),
        KeysBefore(), kKeysAfter);
    return {{std::get<0>(result), Own(args_.out)}, {std::get<1>(result), LogSums()}};
  }

  AttentionResults Flash(const AttentionBackwardArgs& backward) const {
    const at::Tensor no_randomness = at::empty({2}, options_.dtype(at::kUInt64));
    const at::Tensor offsets = Offsets();
    const auto [q, k, v] = at::_flash_attention_backward(
        Dense(Heads(Own(backward.grad_out))), Heads(Own(args_.q)), Heads(Own(args_.k)),
        Heads(Own(args_.v)), Dense(Heads(Own(args_.out))), View(LogSums()).contiguous(), offsets,
        offsets, longest_, longest_, /*dropout_p=*/0.0, /*is_causal=*/true, no_randomness,
        no_randomness, Scale(), KeysBefore(), kKeysAfter);
    return {{q, Own(backward.grad_q)}, {k, Own(backward.grad_k)}, {v, Own(backward.grad_v)}};
  }

  // FlashAttention aligns each sequence's causal mask and window with its last key, and touches
  // only the rows that the offsets name. It gets all of `q`, so that its temporaries have the same
  // sizes for each chunk.
  AttentionResults FlashOverPaths(const PathChunk& chunk) const {
    const auto result = at::_flash_attention_forward(
        Heads(chunk.q), Heads(chunk.k), Heads(chunk.v), Indices(chunk.offsets),
        Indices(chunk.key_offsets), longest_, Longest(chunk.host_key_offsets), /*dropout_p=*/0.0,
        /*is_causal=*/true, /*return_debug_mask=*/false, Scale(), KeysBefore(), kKeysAfter);
    return {{std::get<0>(result).narrow(0, first_, rows_), Own(chunk.out)},
            {std::get<1>(result).narrow(1, first_, rows_), LogSums()}};
  }

  // The gradients of the gathered keys and values are contiguous.
  std::tuple<AttentionResult, at::Tensor, at::Tensor> FlashOverPaths(
      const PathChunk& chunk, const AttentionBackwardArgs& backward) const {
    const at::Tensor no_randomness = at::empty({2}, options_.dtype(at::kUInt64));
    const auto [q, k, v] = at::_flash_attention_backward(
        Dense(Heads(backward.grad_out)), Heads(chunk.q), Heads(chunk.k), Heads(chunk.v),
        Dense(Heads(chunk.out)), View(chunk.log_sums), Indices(chunk.offsets),
        Indices(chunk.key_offsets), longest_, Longest(chunk.host_key_offsets), /*dropout_p=*/0.0,
        /*is_causal=*/true, no_randomness, no_randomness, Scale(), KeysBefore(), kKeysAfter);
    return {{q.narrow(0, first_, rows_), Own(backward.grad_q)}, k.contiguous(), v.contiguous()};
  }

  // cuDNN gets one sequence, lengthened. No token sees what follows it, so any finite values do.
  AttentionResults Cudnn(const AttentionArgs& /*forward*/) const {
    const auto result = at::_scaled_dot_product_cudnn_attention(
        Batched(Lengthened(args_.q)), Batched(Lengthened(args_.k)), Batched(Lengthened(args_.v)),
        /*attn_bias=*/std::nullopt, /*compute_log_sumexp=*/true, /*dropout_p=*/0.0,
        /*is_causal=*/true, /*return_debug_mask=*/false, Scale());
    return {{Unbatched(std::get<0>(result)), Own(args_.out)},
            {std::get<1>(result).flatten(2).squeeze(0).narrow(1, 0, rows_), LogSums()}};
  }

  // The added queries get no gradient and no weight, so they add nothing to the keys' and values'.
  AttentionResults Cudnn(const AttentionBackwardArgs& backward) const {
    const int64_t length = CudnnLength(rows_);
    const at::Tensor log_sums = at::constant_pad_nd(View(LogSums()), {0, length - rows_}, 1e30)
                                    .contiguous()
                                    .view({1, -1, length, 1});
    const at::Tensor no_randomness = at::empty({}, options_.dtype(at::kLong));
    const at::Tensor none;
    const auto [q, k, v] = at::_scaled_dot_product_cudnn_attention_backward(
        Batched(Dense(WithZeros(backward.grad_out))), Batched(Lengthened(args_.q)),
        Batched(Lengthened(args_.k)), Batched(Lengthened(args_.v)),
        Batched(Dense(Lengthened(args_.out))), log_sums, no_randomness, no_randomness,
        /*attn_bias=*/none, /*cum_seq_q=*/none, /*cum_seq_k=*/none, length, length,
        /*dropout_p=*/0.0, /*is_causal=*/true, Scale());
    return {{Unbatched(q), Own(backward.grad_q)},
            {Unbatched(k), Own(backward.grad_k)},
            {Unbatched(v), Own(backward.grad_v)}};
  }

  at::Tensor View(const Matrix& matrix) const {
    return Wrap(matrix.data, {matrix.rows, matrix.cols}, {matrix.row_stride, 1},
                matrix.dtype == DType::kBf16 ? at::kBFloat16 : at::kFloat);
  }

 private:
  // Stated rather than left to is_causal: with neither side of the window set, FlashAttention
  // takes sequences of one token for decoding, and lays their log sums out another way.
  static constexpr std::optional<int64_t> kKeysAfter = 0;

  static int64_t Longest(std::span<const int32_t> offsets) {
    int32_t longest = 0;
    for (size_t i = 1; i < offsets.size(); ++i)
      longest = std::max(longest, offsets[i] - offsets[i - 1]);
    return longest;
  }

  std::optional<double> Scale() const {
    return args_.scale > 0 ? std::optional<double>(args_.scale) : std::nullopt;
  }

  // FlashAttention's window leaves out the token itself, and -1 is all.
  std::optional<int64_t> KeysBefore() const { return args_.window - 1; }

  at::Tensor Wrap(void* data, at::IntArrayRef sizes, at::IntArrayRef strides,
                  at::ScalarType type) const {
    return at::for_blob(data, sizes)
        .strides(strides)
        .options(options_.dtype(type))
        .target_device(options_.device())
        .make_tensor();
  }

  at::Tensor Heads(const Matrix& matrix) const {
    return Wrap(matrix.data, {matrix.rows, matrix.cols / args_.head_dim, args_.head_dim},
                {matrix.row_stride, args_.head_dim, 1}, at::kBFloat16);
  }

  Matrix Own(const Matrix& matrix) const { return matrix.Rows(first_, rows_); }
  Matrix LogSums() const { return args_.log_sums.Cols(first_, rows_); }

  // Contiguous and aligned: a copy, where `heads` is not.
  static at::Tensor Dense(const at::Tensor& heads) {
    const at::Tensor dense = heads.contiguous();
    return reinterpret_cast<uintptr_t>(dense.data_ptr()) % 16 == 0 ? dense : dense.clone();
  }

  at::Tensor Indices(const Matrix& row) const { return Wrap(row.data, {row.cols}, {1}, at::kInt); }

  at::Tensor Offsets() const {
    const at::Tensor offsets = Indices(args_.offsets.Cols(first_sequence_, sequences_ + 1));
    return first_ == 0 ? offsets : offsets.sub(first_);
  }

  at::Tensor WithZeros(const Matrix& matrix) const {
    const int64_t added = CudnnLength(rows_) - rows_;
    const at::Tensor heads = Heads(Own(matrix));
    return added == 0 ? heads : at::constant_pad_nd(heads, {0, 0, 0, 0, 0, added});
  }

  // With the next sequences' tokens where there are enough, which saves a copy.
  at::Tensor Lengthened(const Matrix& matrix) const {
    const int64_t length = CudnnLength(rows_);
    return first_ + length <= matrix.rows ? Heads(matrix.Rows(first_, length)) : WithZeros(matrix);
  }

  // As [1, heads, length, head_dim], and back to the sequence's own tokens.
  static at::Tensor Batched(const at::Tensor& heads) { return heads.unsqueeze(0).transpose(1, 2); }
  at::Tensor Unbatched(const at::Tensor& batched) const {
    return batched.transpose(1, 2).squeeze(0).narrow(0, 0, rows_);
  }

  const AttentionArgs& args_;
  at::TensorOptions options_{at::Device(at::kCUDA, c10::cuda::current_device())};
  int64_t first_sequence_, sequences_;
  // Their tokens.
  int64_t first_, rows_;
  int64_t longest_;
};

}  // namespace traind::engine

#endif  // TRAIND_ENGINE_CUDA_ATTENTION_CALL_H_
