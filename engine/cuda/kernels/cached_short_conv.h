#ifndef TRAIND_ENGINE_CUDA_KERNELS_CACHED_SHORT_CONV_H_
#define TRAIND_ENGINE_CUDA_KERNELS_CACHED_SHORT_CONV_H_

#include <cstdint>

#include "engine/cuda/kernels/short_conv.h"
#include "engine/cuda/kernels/span_table.h"

namespace traind::engine::kernels {

// Each sequence's last inputs, in a ring.
template <typename T>
struct ConvHistory {
  // `index` counts from the span's first token.
  TRAIND_DEVICE T* At(const CachedSpan& span, int index, int64_t col) const {
    return rings.at(span.slot, (span.cached + index) % kept * channels + col);
  }

  View<T> rings;
  SpanTable spans;
  int kept;
  int64_t channels;
};

template <typename T, int N>
struct ConvolveAfterHistory {
  View<T> x, weight, out;
  ConvHistory<T> history;

  TRAIND_DEVICE void operator()(int64_t token, int64_t col) const {
    const ConvTaps<T, N> taps(weight.at(col, 0), history.kept + 1);
    const CachedSpan span = history.spans.OfToken(token);
    const int index = static_cast<int>(token) - span.first;
    Pack<float, N> sums{};
    TRAIND_UNROLL
    for (int back = 0; back < taps.width(); ++back) {
      if (back > span.cached + index) break;
      taps.AddWeighted(
          back, back <= index ? x.at(token - back, col) : history.At(span, index - back, col),
          sums);
    }
    TRAIND_UNROLL
    for (float& sum : sums.at) sum = Activate<Activation::kSilu>(sum).value;
    Store(sums, out.at(token, col));
  }
};

// It overwrites what a span's first tokens read, so it is a launch of its own.
template <typename T, int N>
struct RememberInputs {
  View<T> x;
  ConvHistory<T> history;

  TRAIND_DEVICE void operator()(int64_t row, int64_t col) const {
    const CachedSpan span = history.spans[row / history.kept];
    const int index = span.count - 1 - static_cast<int>(row % history.kept);
    if (index >= 0) Store(Load<N>(x.at(span.first + index, col)), history.At(span, index, col));
  }
};

template <typename Queue>
void Run(const Queue& queue, const CachedShortConvArgs& args) {
  WithConvPack({args.x, args.weight}, args.out, args.history, [&]<typename T, int N>() {
    const ConvHistory<T> history{args.history, args.spans, static_cast<int>(args.weight.cols - 1),
                                 args.x.cols};
    ForEachPack<N>(queue, args.x.rows, args.x.cols,
                   ConvolveAfterHistory<T, N>{args.x, args.weight, args.out, history});
    ForEachPack<N>(queue, std::ssize(args.spans.host) * history.kept, args.x.cols,
                   RememberInputs<T, N>{args.x, history});
  });
}

}  // namespace traind::engine::kernels

#endif  // TRAIND_ENGINE_CUDA_KERNELS_CACHED_SHORT_CONV_H_
