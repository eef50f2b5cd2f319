#ifndef TRAIND_ENGINE_CUDA_KERNELS_SPAN_TABLE_H_
#define TRAIND_ENGINE_CUDA_KERNELS_SPAN_TABLE_H_

#include <cstdint>

#include "engine/cuda/kernels/pack.h"
#include "engine/ops/sampling.h"

namespace traind::engine::kernels {

// CachedSpans, as a kernel sees them.
class SpanTable {
 public:
  SpanTable(const CachedSpans& spans)  // NOLINT(google-explicit-constructor)
      : spans_(spans.device), pages_(spans.pages), span_of_token_(spans.span_of_token) {}

  TRAIND_DEVICE CachedSpan operator[](int64_t index) const { return spans_[index]; }
  TRAIND_DEVICE CachedSpan OfToken(int64_t token) const { return spans_[span_of_token_[token]]; }
  TRAIND_DEVICE int32_t PageOf(const CachedSpan& span, int position) const {
    return pages_[span.first_page + position / kPageTokens];
  }

 private:
  const CachedSpan* spans_;
  const int32_t* pages_;
  View<int32_t> span_of_token_;
};

}  // namespace traind::engine::kernels

#endif  // TRAIND_ENGINE_CUDA_KERNELS_SPAN_TABLE_H_
