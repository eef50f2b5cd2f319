#ifndef TRAIND_ENGINE_CHECKS_CACHED_PASSES_H_
#define TRAIND_ENGINE_CHECKS_CACHED_PASSES_H_

#include <span>
#include <vector>

#include "engine/checks/seeded_matrices.h"
#include "engine/ops/sampling.h"

namespace traind::engine {

// The spans of one call of a cached op.
class PassSpans {
 public:
  // `pages` are all that the sequence has.
  void Add(int32_t count, int32_t cached, int32_t slot, std::span<const int32_t> pages);

  int32_t tokens() const { return static_cast<int32_t>(span_of_token_.size()); }
  // This batch must outlive the result.
  CachedSpans Place(SeededMatrices& memory) const;

 private:
  std::vector<CachedSpan> spans_;
  std::vector<int32_t> pages_, span_of_token_;
};

// Batches that follow each other, and the room that they need.
struct CachedPasses {
  std::vector<PassSpans> batches;
  int32_t slots = 0, pages = 0;
};

// Takes sequences of these lengths, up to a little over two pages, as a sampler would: in two
// pieces and then by tokens, beside others that are at other stages, in pages that are out of
// order. With `forks`, one more sequence begins from the whole pages of the longest.
CachedPasses CutIntoPasses(std::span<const int32_t> lengths, bool forks);

}  // namespace traind::engine

#endif  // TRAIND_ENGINE_CHECKS_CACHED_PASSES_H_
