#ifndef TRAIND_ENGINE_CUDA_KERNELS_SHORT_CONV_H_
#define TRAIND_ENGINE_CUDA_KERNELS_SHORT_CONV_H_

#include <cstdint>

#include "engine/cuda/kernels/gate.h"
#include "engine/cuda/kernels/pack.h"
#include "engine/ops/delta_net.h"

namespace traind::engine::kernels {

// Only at this width do threads take wide packs, whose weights they then load as packs too.
inline constexpr int kUsualConvWidth = 4;

// The weights of N channels, by how many tokens back their inputs lie.
template <typename T, int N>
class ConvTaps {
 public:
  TRAIND_DEVICE ConvTaps(const T* weights, int width) : weights_(weights), width_(width) {
    if constexpr (N > 1) loaded_ = Load<N * kUsualConvWidth>(weights);
  }

  TRAIND_DEVICE int width() const { return N > 1 ? kUsualConvWidth : width_; }

  // For wide packs, `back` must be known when this is compiled, or the weights leave the registers.
  TRAIND_DEVICE void AddWeighted(int back, const T* values, Pack<float, N>& sums) const {
    const auto loaded = Load<N>(values);
    TRAIND_UNROLL
    for (int i = 0; i < N; ++i) {
      const int index = (i + 1) * width() - 1 - back;
      sums.at[i] +=
          loaded.at[i] * (N > 1 ? loaded_.at[index] : static_cast<float>(weights_[index]));
    }
  }

 private:
  const T* weights_;
  int width_;
  Pack<float, N * kUsualConvWidth> loaded_{};
};

// Writes SiLU of the convolution or, with kReverses, multiplies `out` by its slope.
template <typename T, int N, bool kReverses>
struct ApplyShortConv {
  View<T> x, weight, out;
  View<int32_t> table;
  int64_t width;

  TRAIND_DEVICE void operator()(int64_t row, int64_t col) const {
    const ConvTaps<T, N> taps(weight.at(col, 0), static_cast<int>(width));
    Pack<float, N> sums{};
    int64_t token = row;
    TRAIND_UNROLL
    for (int back = 0; back < taps.width(); ++back) {
      if (token < 0) break;
      taps.AddWeighted(back, x.at(token, col), sums);
      token = *table.at(kPreviousToken, token);
    }
    auto results = kReverses ? Load<N>(out.at(row, col)) : Repeat<N>(1);
    TRAIND_UNROLL
    for (int i = 0; i < N; ++i) {
      const Activated silu = Activate<Activation::kSilu>(sums.at[i]);
      results.at[i] *= kReverses ? silu.slope : silu.value;
    }
    Store(results, out.at(row, col));
  }
};

// Each input gathers from the tokens that read it, in order, so no addition is atomic.
template <typename T, int N>
struct GatherConvGradient {
  View<T> weight, grad_out, grad_x;
  View<int32_t> table;
  int64_t width;

  TRAIND_DEVICE void operator()(int64_t row, int64_t col) const {
    const ConvTaps<T, N> taps(weight.at(col, 0), static_cast<int>(width));
    Pack<float, N> sums{};
    int64_t token = row;
    int distance = 0;
    do {
      TRAIND_UNROLL
      for (int back = 0; back < taps.width(); ++back) {
        if (back == distance) taps.AddWeighted(back, grad_out.at(token, col), sums);
      }
    } while (NextSuccessor(token, distance));
    Store(sums, grad_x.at(row, col));
  }

  // Depth first. False after the last.
  TRAIND_DEVICE bool NextSuccessor(int64_t& token, int& distance) const {
    if (distance + 1 < width && *table.at(kPreviousToken, token + 1) == token) {
      ++token;
      ++distance;
      return true;
    }
    for (; distance > 0; --distance, token = *table.at(kPreviousToken, token)) {
      const int32_t sibling = *table.at(kNextSibling, token);
      if (sibling < 0) continue;
      token = sibling;
      return true;
    }
    return false;
  }
};

// Calls `body.operator()<T, N>()`.
template <typename Body>
void WithConvPack(const ShortConvArgs& args, const Matrix& one, const Matrix& other,
                  const Body& body) {
  const Matrix weights = Matrix::Dense(args.weight.data, args.weight.dtype, 1, kWide);
  WithPack(args.x.dtype,
           args.weight.cols == kUsualConvWidth && AllowWide({args.x, weights, one, other}), body);
}

template <typename T, int N, bool kReverses, typename Queue>
void RunShortConv(const Queue& queue, const ShortConvArgs& args, const Matrix& out) {
  ForEachPack<N>(queue, out.rows, out.cols,
                 ApplyShortConv<T, N, kReverses>{args.x, args.weight, out,
                                                 args.forest->device_table(), args.weight.cols});
}

template <typename Queue>
void Run(const Queue& queue, const ShortConvArgs& args) {
  WithConvPack(args, args.out, {},
               [&]<typename T, int N>() { RunShortConv<T, N, false>(queue, args, args.out); });
}

template <typename Queue>
void Run(const Queue& queue, const ShortConvBackwardArgs& backward) {
  const ShortConvArgs& args = backward.forward;
  WithConvPack(args, backward.grad_out, backward.grad_x, [&]<typename T, int N>() {
    RunShortConv<T, N, true>(queue, args, backward.grad_out);
    ForEachPack<N>(queue, args.x.rows, args.x.cols,
                   GatherConvGradient<T, N>{args.weight, backward.grad_out, backward.grad_x,
                                            args.forest->device_table(), args.weight.cols});
  });
}

}  // namespace traind::engine::kernels

#endif  // TRAIND_ENGINE_CUDA_KERNELS_SHORT_CONV_H_
