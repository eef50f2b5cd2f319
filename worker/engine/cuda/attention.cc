#include "worker/engine/cuda/attention.h"

#include <ATen/Parallel.h>

#include <cstdio>
#include <exception>
#include <memory>
#include <optional>
#include <stdexcept>

#include "worker/engine/cuda/attention_call.h"
#include "worker/engine/cuda/torch_runtime.h"
#include "worker/engine/ops/reference/reference_ops.h"

namespace traind::engine {
namespace {

// Of the norm of a whole result. Rounding to bf16 accounts for a few thousandths.
constexpr float kCudnnTolerance = 0.03f;

class Attention {
 public:
  Attention(const AttentionDevice& device, Ops own)
      : device_(device.kind == DeviceKind::kCuda
                    ? at::Device(at::kCUDA, static_cast<at::DeviceIndex>(device.index))
                    : at::kCPU),
        major_(device.major),
        own_(std::move(own)),
        twins_(ReferenceOps(device.kind, at::get_num_threads())) {}

  void Run(const AttentionArgs& args) {
    MakeRoom(args);
    Run(args, args, &Ops::Attention, cudnn_works_);
  }

  void Run(const AttentionBackwardArgs& args) {
    Run(args.forward, args, &Ops::AttentionBackward, cudnn_works_backward_);
  }

 private:
  template <typename Args>
  void Run(const AttentionArgs& forward, const Args& args,
           std::function<void(const Args&)> Ops::* op, std::optional<bool>& cudnn_works) {
    const AttentionKernel kernel = ChooseAttention(forward, major_);
    if (kernel == AttentionKernel::kTwin) return (twins_.*op)(args);
    if (kernel == AttentionKernel::kStrips) return (own_.*op)(args);
    const AttentionCall call(forward, device_);
    if (kernel == AttentionKernel::kFlash) return Keep(call.Flash(args));
    if (!cudnn_works.has_value()) cudnn_works = TryCudnn(call, args);
    Keep(*cudnn_works ? call.Cudnn(args) : call.Flash(args));
  }

  // A job compares attention with its twin on ragged rows, which go to FlashAttention. So cuDNN is
  // held to FlashAttention in turn, on the first call that suits it.
  template <typename Args>
  bool TryCudnn(const AttentionCall& call, const Args& args) const {
    Keep(call.Flash(args));
    ReleaseTorchCache();
    try {
      for (const auto& [value, place] : call.Cudnn(args)) RequireClose(value, call.View(place));
      return true;
    } catch (const std::exception& error) {
      std::fprintf(stderr, "Going on without cuDNN's attention: %s\n", error.what());
      return false;
    }
  }

  // Overwrites `got`, so as to need no more memory.
  static void RequireClose(const at::Tensor& got, const at::Tensor& want) {
    const auto error = got.reshape(want.sizes()).sub_(want).norm().item<float>();
    if (error <= kCudnnTolerance * want.norm().item<float>()) return;
    throw std::runtime_error("it differs from FlashAttention");
  }

  // LibTorch keeps what it has freed, and cannot join small blocks to serve a larger call. Handing
  // them back whenever a call is the largest yet holds its cache to about one call's temporaries.
  // That waits for the GPU, but seldom, and never within a graph, whose calls have all run before.
  void MakeRoom(const AttentionArgs& args) {
    if (args.q.bytes() <= largest_bytes_) return;
    largest_bytes_ = args.q.bytes();
    ReleaseTorchCache();
  }

  void Keep(const AttentionResults& results) const {
    for (const auto& [value, place] : results) {
      const at::Tensor dense = value.contiguous();
      own_.Copy({Matrix::Dense(dense.data_ptr(), place.dtype, place.rows, place.cols), place});
    }
  }

  at::Device device_;
  int major_;
  Ops own_, twins_;
  int64_t largest_bytes_ = 0;
  // Unset until tried.
  std::optional<bool> cudnn_works_, cudnn_works_backward_;
};

}  // namespace

void AddAttention(const AttentionDevice& device, Ops& ops) {
  const auto run = [attention = std::make_shared<Attention>(device, ops)](const auto& args) {
    attention->Run(args);
  };
  ops.Attention = run;
  ops.AttentionBackward = run;
}

}  // namespace traind::engine
