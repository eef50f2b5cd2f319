#ifndef TRAIND_WORKER_ENGINE_CUDA_KERNELS_GATE_H_
#define TRAIND_WORKER_ENGINE_CUDA_KERNELS_GATE_H_

#include <cstdint>

#include "worker/engine/cuda/kernels/pack.h"
#include "worker/engine/ops/ops.h"

namespace traind::engine::kernels {

TRAIND_DEVICE float Sigmoid(float x) { return 1 / (1 + expf(-x)); }

template <typename T, int N>
struct ApplyGate {
  View<T> gate_up, out;
  int64_t width;

  TRAIND_DEVICE void operator()(int64_t row, int64_t col) const {
    const auto gates = Load<N>(gate_up.at(row, col));
    auto ups = Load<N>(gate_up.at(row, width + col));
    TRAIND_UNROLL
    for (int i = 0; i < N; ++i) ups.at[i] *= gates.at[i] * Sigmoid(gates.at[i]);
    Store(ups, out.at(row, col));
  }
};

template <typename T, int N>
struct ReverseGate {
  View<T> gate_up, grad_out;
  int64_t width;

  TRAIND_DEVICE void operator()(int64_t row, int64_t col) const {
    const auto gates = Load<N>(gate_up.at(row, col));
    const auto ups = Load<N>(gate_up.at(row, width + col));
    const auto grads = Load<N>(grad_out.at(row, col));
    Pack<float, N> grad_gates, grad_ups, outputs;
    TRAIND_UNROLL
    for (int i = 0; i < N; ++i) {
      const float sigmoid = Sigmoid(gates.at[i]);
      const float silu = gates.at[i] * sigmoid;
      grad_gates.at[i] = grads.at[i] * ups.at[i] * (sigmoid + silu * (1 - sigmoid));
      grad_ups.at[i] = grads.at[i] * silu;
      outputs.at[i] = ups.at[i] * silu;
    }
    Store(grad_gates, gate_up.at(row, col));
    Store(grad_ups, gate_up.at(row, width + col));
    Store(outputs, grad_out.at(row, col));
  }
};

template <typename Queue>
void Run(const Queue& queue, const GateArgs& args) {
  const Matrix& out = args.out;
  WithPack(out.dtype, AllowWide({args.gate_up, out}), [&]<typename T, int N>() {
    ForEachPack<N>(queue, out.rows, out.cols, ApplyGate<T, N>{args.gate_up, out, out.cols});
  });
}

template <typename Queue>
void Run(const Queue& queue, const GateBackwardArgs& args) {
  const Matrix& grad = args.grad_out;
  WithPack(grad.dtype, AllowWide({args.gate_up, grad}), [&]<typename T, int N>() {
    ForEachPack<N>(queue, grad.rows, grad.cols, ReverseGate<T, N>{args.gate_up, grad, grad.cols});
  });
}

}  // namespace traind::engine::kernels

#endif  // TRAIND_WORKER_ENGINE_CUDA_KERNELS_GATE_H_
