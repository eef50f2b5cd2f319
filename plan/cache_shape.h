#ifndef TRAIND_PLAN_CACHE_SHAPE_H_
#define TRAIND_PLAN_CACHE_SHAPE_H_

#include <cstdint>

#include "common/bytes.h"

namespace traind {

// Keys and values are cached in pages of this many positions.
inline constexpr int64_t kPageTokens = 64;

inline int64_t PagesFor(int64_t positions) { return CeilDiv(positions, kPageTokens); }

// The room that a sampler has, or that its work could use.
struct CacheShape {
  // The most tokens in a sequence, with its prompt.
  int64_t longest = 0;
  // How many sequences are decoded at once, and the pages that they have between them.
  int64_t slots = 0;
  int64_t pages = 0;
  // The most tokens in one pass.
  int64_t tokens = 0;
};

}  // namespace traind

#endif  // TRAIND_PLAN_CACHE_SHAPE_H_
