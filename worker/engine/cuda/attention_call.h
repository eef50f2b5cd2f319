#ifndef TRAIND_WORKER_ENGINE_CUDA_ATTENTION_CALL_H_
#define TRAIND_WORKER_ENGINE_CUDA_ATTENTION_CALL_H_

#include <ATen/core/Tensor.h>
#include <ATen/ops/_flash_attention_backward.h>
#include <ATen/ops/_flash_attention_forward.h>
#include <ATen/ops/_scaled_dot_product_cudnn_attention.h>
#include <ATen/ops/_scaled_dot_product_cudnn_attention_backward.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/from_blob.h>

#include <optional>
#include <vector>

#include "worker/engine/cuda/attention_choice.h"

namespace traind::engine {

// A tensor of ATen's, and the matrix that its elements belong in, in the same order.
struct AttentionResult {
  at::Tensor value;
  Matrix place;
};
using AttentionResults = std::vector<AttentionResult>;

// Puts one call's arguments to ATen's kernels, forward or backward, as tensors over the same
// memory.
class AttentionCall {
 public:
  AttentionCall(const AttentionArgs& args, at::Device device)
      : args_(args),
        options_(at::TensorOptions(device)),
        sequences_(std::ssize(args.host_offsets) - 1),
        longest_(LongestSequence(args)),
        heads_(args.q.cols / args.head_dim),
        q_(Heads(args.q)),
        k_(Heads(args.k)),
        v_(Heads(args.v)) {}

  AttentionResults Flash(const AttentionArgs& /*forward*/) const {
    if (args_.k.rows != args_.q.rows) return FlashOverCache();
    const auto result = at::_flash_attention_forward(
        q_, k_, v_, Offsets(), Offsets(), longest_, longest_, /*dropout_p=*/0.0, /*is_causal=*/true,
        /*return_debug_mask=*/false, Scale(), KeysBefore(), kKeysAfter);
    return {{std::get<0>(result), args_.out}, {std::get<1>(result), args_.log_sums}};
  }

  AttentionResults Flash(const AttentionBackwardArgs& backward) const {
    const at::Tensor no_randomness = at::empty({2}, options_.dtype(at::kUInt64));
    const auto [q, k, v] = at::_flash_attention_backward(
        Dense(backward.grad_out), q_, k_, v_, Dense(args_.out), View(args_.log_sums), Offsets(),
        Offsets(), longest_, longest_,
        /*dropout_p=*/0.0, /*is_causal=*/true, no_randomness, no_randomness, Scale(), KeysBefore(),
        kKeysAfter);
    return {{q, backward.grad_q}, {k, backward.grad_k}, {v, backward.grad_v}};
  }

  AttentionResults Cudnn(const AttentionArgs& /*forward*/) const {
    const auto result = at::_scaled_dot_product_cudnn_attention(
        Batched(q_), Batched(k_), Batched(v_), /*attn_bias=*/std::nullopt,
        /*compute_log_sumexp=*/true, /*dropout_p=*/0.0, /*is_causal=*/true,
        /*return_debug_mask=*/false, Scale());
    return {{std::get<0>(result).transpose(1, 2), args_.out},
            {std::get<1>(result).transpose(0, 1), args_.log_sums}};
  }

  AttentionResults Cudnn(const AttentionBackwardArgs& backward) const {
    const at::Tensor log_sums = View(args_.log_sums)
                                    .view({heads_, sequences_, longest_})
                                    .transpose(0, 1)
                                    .contiguous()
                                    .view({sequences_, heads_, longest_, 1});
    const at::Tensor no_randomness = at::empty({}, options_.dtype(at::kLong));
    const at::Tensor none;
    const auto [q, k, v] = at::_scaled_dot_product_cudnn_attention_backward(
        Batched(Dense(backward.grad_out)), Batched(q_), Batched(k_), Batched(v_),
        Batched(Dense(args_.out)), log_sums, no_randomness, no_randomness, /*attn_bias=*/none,
        /*cum_seq_q=*/none,
        /*cum_seq_k=*/none, longest_, longest_, /*dropout_p=*/0.0, /*is_causal=*/true, Scale());
    return {{q.transpose(1, 2), backward.grad_q},
            {k.transpose(1, 2), backward.grad_k},
            {v.transpose(1, 2), backward.grad_v}};
  }

  at::Tensor View(const Matrix& matrix) const {
    return Wrap(matrix.data, {matrix.rows, matrix.cols}, {matrix.row_stride, 1},
                matrix.dtype == DType::kBf16 ? at::kBFloat16 : at::kFloat);
  }

 private:
  // Stated rather than left to is_causal: with neither side of the window set, FlashAttention
  // takes sequences of one token for decoding, and lays their log sums out another way.
  static constexpr std::optional<int64_t> kKeysAfter = 0;

  std::optional<double> Scale() const {
    return args_.scale > 0 ? std::optional<double>(args_.scale) : std::nullopt;
  }

  // FlashAttention's window leaves out the token itself, and -1 is all.
  std::optional<int64_t> KeysBefore() const { return args_.window - 1; }

  // A batch of one. FlashAttention aligns its causal mask with the last key, as generation needs.
  AttentionResults FlashOverCache() const {
    const auto result = at::_flash_attention_forward(
        q_.unsqueeze(0), k_.unsqueeze(0), v_.unsqueeze(0), std::nullopt, std::nullopt, args_.q.rows,
        args_.k.rows, /*dropout_p=*/0.0, /*is_causal=*/true, /*return_debug_mask=*/false, Scale(),
        KeysBefore(), kKeysAfter);
    return {{std::get<0>(result), args_.out}, {std::get<1>(result), args_.log_sums}};
  }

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

  // Contiguous and aligned: a copy, where `matrix` is not.
  at::Tensor Dense(const Matrix& matrix) const {
    const at::Tensor dense = Heads(matrix).contiguous();
    return reinterpret_cast<uintptr_t>(dense.data_ptr()) % 16 == 0 ? dense : dense.clone();
  }

  at::Tensor Offsets() const { return Wrap(args_.offsets.data, {sequences_ + 1}, {1}, at::kInt); }

  // As [sequences, heads, length, head_dim], for sequences of one length.
  at::Tensor Batched(const at::Tensor& packed) const {
    return packed.view({sequences_, longest_, packed.size(1), args_.head_dim}).transpose(1, 2);
  }

  AttentionArgs args_;
  at::TensorOptions options_;
  int64_t sequences_;
  int64_t longest_;
  int64_t heads_;
  at::Tensor q_, k_, v_;
};

}  // namespace traind::engine

#endif  // TRAIND_WORKER_ENGINE_CUDA_ATTENTION_CALL_H_
