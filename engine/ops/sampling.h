#ifndef TRAIND_ENGINE_OPS_SAMPLING_H_
#define TRAIND_ENGINE_OPS_SAMPLING_H_

#include <cmath>
#include <cstdint>
#include <span>

#include "engine/ops/ops.h"
#include "plan/cache_shape.h"

namespace traind::engine {

// The ops of sampling. On a CPU, a token's results do not depend on the batch's other spans, or on
// where its own sequence was cut into spans, to the bit.

// Consecutive tokens of one sequence. No two spans of a batch have the same sequence.
struct CachedSpan {
  // Its rows of the batch. The spans lie end to end, and none is empty.
  int32_t first, count;
  // How many positions of the sequence come before it, and are in the cache.
  int32_t cached;
  // The sequence's row of each recurrent state.
  int32_t slot;
  // Where the sequence's pages begin in CachedSpans::pages.
  int32_t first_page;
};

// What a batch's spans follow. Each array is there twice: on the host, and in the device's memory.
struct CachedSpans {
  std::span<const CachedSpan> host;
  const CachedSpan* device = nullptr;
  // A span's position p is at p % kPageTokens in page pages[first_page + p / kPageTokens]. Spans
  // may share the pages that they only read.
  std::span<const int32_t> host_pages;
  const int32_t* pages = nullptr;
  // int32 [1, tokens]: each token's span.
  Matrix span_of_token;
};

// Adds the tokens' keys and values to the cache, and then attends as Attention does.
struct CachedAttentionArgs {
  // Its offsets, parents and length bound are not used. A layer that reads another's cache has no
  // `k` and `v`.
  AttentionArgs call;
  CachedSpans spans;
  // Dense [pages, kPageTokens · 2 · kv_heads · head_dim], in the activations' dtype. The order
  // within a page is each form's own, so others may only copy whole pages, as bytes. Positions past
  // a sequence's end may hold anything, NaNs too.
  Matrix cache;

  int64_t heads() const { return call.q.cols / call.head_dim; }
  int64_t kv_heads() const { return cache.cols / (2 * kPageTokens * call.head_dim); }
};

// As ShortConv, with the inputs before each span from `history`, which then gets the span's last.
struct CachedShortConvArgs {
  Matrix x, weight, out;
  CachedSpans spans;
  // [slots, (width - 1) · channels], in the activations' dtype and in each form's own order. A span
  // with nothing cached does not read its row.
  Matrix history;
};

// As DeltaRule, a token at a time and in fp32, from each span's states, which it updates.
struct CachedDeltaRuleArgs {
  Matrix q, k, v, b, a, decay_log, decay_bias;
  int64_t key_dim = 0;
  Matrix out;
  CachedSpans spans;
  // Dense fp32 [slots, heads · key_dim · value_dim]. A span with nothing cached does not read its
  // row.
  Matrix states;

  int64_t heads() const { return b.cols; }
  int64_t group() const { return heads() / (k.cols / key_dim); }
  int64_t value_dim() const { return v.cols / heads(); }
};

// How one token is chosen, as in SampleRequest.
struct Draw {
  uint64_t key;
  float temperature;
  int32_t top_k;
  float top_p;
};

// Chooses a token for each row of logits. Without a temperature that is the largest, and of equal
// ones the lowest. Otherwise it is the kept token with the largest logit / temperature + noise,
// where the noise is that of gumbel_noise.h, a function of the key and the token. So rounding in
// the logits changes a draw only where the first two are that close.
//
// A token is kept if fewer than top_k have a larger logit, and if, in the softmax of those kept so
// far, the ones with a larger logit have less than top_p together. The largest is always kept.
// Logits are compared before their cap, and a NaN counts as -infinity.
struct ChooseTokensArgs {
  // [draws, vocabulary], in the activations' dtype. It is not changed.
  Matrix logits;
  // As in SoftmaxSliceArgs.
  float soft_cap = 0;
  std::span<const Draw> host_draws;
  const Draw* draws = nullptr;
  // int32 [1, draws]. Each is in the vocabulary, whatever the logits are.
  Matrix tokens;
};

}  // namespace traind::engine

#endif  // TRAIND_ENGINE_OPS_SAMPLING_H_
