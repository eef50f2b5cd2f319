#include "worker/engine/cuda/attention.h"

#include <ATen/Parallel.h>
#include <ATen/core/Tensor.h>
#include <ATen/ops/_flash_attention_backward.h>
#include <ATen/ops/_flash_attention_forward.h>
#include <ATen/ops/_scaled_dot_product_cudnn_attention.h>
#include <ATen/ops/_scaled_dot_product_cudnn_attention_backward.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/from_blob.h>

#include <memory>
#include <optional>
#include <tuple>

#include "worker/engine/cuda/attention_choice.h"
#include "worker/engine/cuda/torch_runtime.h"
#include "worker/engine/ops/reference/reference_ops.h"

namespace traind::engine {
namespace {

// Its tensors are [tokens, heads, head_dim], but for the log sums.
struct Forward {
  at::Tensor out;
  at::Tensor log_sums;
};
using Gradients = std::tuple<at::Tensor, at::Tensor, at::Tensor>;

// One call's arguments, as tensors over the same memory.
class Call {
 public:
  Call(const AttentionArgs& args, at::Device device)
      : args_(args),
        options_(at::TensorOptions(device)),
        sequences_(std::ssize(args.host_offsets) - 1),
        longest_(LongestSequence(args)),
        heads_(args.q.cols / args.head_dim),
        q_(Heads(args.q)),
        k_(Heads(args.k)),
        v_(Heads(args.v)) {}

  Forward Flash() const {
    if (args_.k.rows != args_.q.rows) return FlashOverCache();
    const auto result = at::_flash_attention_forward(
        q_, k_, v_, Offsets(), Offsets(), longest_, longest_, /*dropout_p=*/0.0, /*is_causal=*/true,
        /*return_debug_mask=*/false, kDefaultScale, KeysBefore(), kKeysAfter);
    return {std::get<0>(result), std::get<1>(result)};
  }

  Gradients FlashBackward(const Matrix& grad_out) const {
    const at::Tensor no_randomness = at::empty({2}, options_.dtype(at::kUInt64));
    return at::_flash_attention_backward(Dense(grad_out), q_, k_, v_, Dense(args_.out), LogSums(),
                                         Offsets(), Offsets(), longest_, longest_,
                                         /*dropout_p=*/0.0, /*is_causal=*/true, no_randomness,
                                         no_randomness, kDefaultScale, KeysBefore(), kKeysAfter);
  }

  Forward Cudnn() const {
    const auto result = at::_scaled_dot_product_cudnn_attention(
        Batched(q_), Batched(k_), Batched(v_), /*attn_bias=*/std::nullopt,
        /*compute_log_sumexp=*/true, /*dropout_p=*/0.0, /*is_causal=*/true);
    return {Packed(std::get<0>(result)),
            std::get<1>(result).reshape({sequences_, heads_, longest_}).transpose(0, 1)};
  }

  Gradients CudnnBackward(const Matrix& grad_out) const {
    const at::Tensor log_sums = LogSums()
                                    .view({heads_, sequences_, longest_})
                                    .transpose(0, 1)
                                    .contiguous()
                                    .view({sequences_, heads_, longest_, 1});
    const at::Tensor no_randomness = at::empty({}, options_.dtype(at::kLong));
    const at::Tensor none;
    const auto [q, k, v] = at::_scaled_dot_product_cudnn_attention_backward(
        Batched(Dense(grad_out)), Batched(q_), Batched(k_), Batched(v_), Batched(Dense(args_.out)),
        log_sums, no_randomness, no_randomness, /*attn_bias=*/none, /*cum_seq_q=*/none,
        /*cum_seq_k=*/none, longest_, longest_, /*dropout_p=*/0.0, /*is_causal=*/true);
    return {Packed(q), Packed(k), Packed(v)};
  }

  at::Tensor LogSums() const {
    return Wrap(args_.log_sums.data, {heads_, args_.q.rows}, {args_.q.rows, 1}, at::kFloat);
  }

 private:
  static constexpr std::optional<double> kDefaultScale = std::nullopt;
  // Stated rather than left to is_causal: with neither side of the window set, FlashAttention
  // takes sequences of one token for decoding, and lays their log sums out another way.
  static constexpr std::optional<int64_t> kKeysAfter = 0;

  // FlashAttention's window leaves out the token itself, and -1 is all.
  std::optional<int64_t> KeysBefore() const { return args_.window - 1; }

  // A batch of one. FlashAttention aligns its causal mask with the last key, as generation needs.
  Forward FlashOverCache() const {
    const auto result = at::_flash_attention_forward(
        q_.unsqueeze(0), k_.unsqueeze(0), v_.unsqueeze(0), std::nullopt, std::nullopt, args_.q.rows,
        args_.k.rows, /*dropout_p=*/0.0, /*is_causal=*/true, /*return_debug_mask=*/false,
        kDefaultScale, KeysBefore(), kKeysAfter);
    return {std::get<0>(result).squeeze(0), std::get<1>(result)};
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

  // To and from [sequences, heads, length, head_dim], for sequences of one length.
  at::Tensor Batched(const at::Tensor& packed) const {
    return packed.view({sequences_, longest_, packed.size(1), args_.head_dim}).transpose(1, 2);
  }
  at::Tensor Packed(const at::Tensor& batched) const {
    return batched.transpose(1, 2).reshape({args_.q.rows, batched.size(1), args_.head_dim});
  }

  const AttentionArgs& args_;
  at::TensorOptions options_;
  int64_t sequences_;
  int64_t longest_;
  int64_t heads_;
  at::Tensor q_, k_, v_;
};

class Attention {
 public:
  Attention(const AttentionDevice& device, std::function<void(const CopyArgs&)> copy)
      : device_(device.kind == DeviceKind::kCuda
                    ? at::Device(at::kCUDA, static_cast<at::DeviceIndex>(device.index))
                    : at::kCPU),
        major_(device.major),
        copy_(std::move(copy)),
        twins_(ReferenceOps(device.kind, at::get_num_threads())) {}

  void Run(const AttentionArgs& args) {
    MakeRoom(args);
    const AttentionKernel kernel = ChooseAttention(args, major_);
    if (kernel == AttentionKernel::kTwin) return twins_.Attention(args);
    const Call call(args, device_);
    const auto [out, log_sums] = kernel == AttentionKernel::kCudnn ? call.Cudnn() : call.Flash();
    Keep(out, args.out);
    if (args.log_sums.present()) call.LogSums().view(log_sums.sizes()).copy_(log_sums);
  }

  void Run(const AttentionBackwardArgs& args) {
    const AttentionKernel kernel = ChooseAttention(args.forward, major_);
    if (kernel == AttentionKernel::kTwin) return twins_.AttentionBackward(args);
    const Call call(args.forward, device_);
    const auto [q, k, v] = kernel == AttentionKernel::kCudnn ? call.CudnnBackward(args.grad_out)
                                                             : call.FlashBackward(args.grad_out);
    Keep(q, args.grad_q);
    Keep(k, args.grad_k);
    Keep(v, args.grad_v);
  }

 private:
  // LibTorch keeps what it has freed, and cannot join small blocks to serve a larger call. Handing
  // them back whenever a call is the largest yet holds its cache to about one call's temporaries.
  // That waits for the GPU, but seldom, and never within a graph, whose calls have all run before.
  void MakeRoom(const AttentionArgs& args) {
    if (args.q.bytes() <= largest_bytes_) return;
    largest_bytes_ = args.q.bytes();
    ReleaseTorchCache();
  }

  void Keep(const at::Tensor& result, const Matrix& to) const {
    const at::Tensor dense = result.contiguous();
    copy_({.from = Matrix::Dense(dense.data_ptr(), DType::kBf16, to.rows, to.cols), .to = to});
  }

  at::Device device_;
  int major_;
  std::function<void(const CopyArgs&)> copy_;
  Ops twins_;
  int64_t largest_bytes_ = 0;
};

}  // namespace

void AddAttention(const AttentionDevice& device, Ops& ops) {
  const auto run = [attention = std::make_shared<Attention>(device, ops.Copy)](const auto& args) {
    attention->Run(args);
  };
  ops.Attention = run;
  ops.AttentionBackward = run;
}

}  // namespace traind::engine
