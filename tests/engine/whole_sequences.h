#ifndef TRAIND_TESTS_ENGINE_WHOLE_SEQUENCES_H_
#define TRAIND_TESTS_ENGINE_WHOLE_SEQUENCES_H_

#include <algorithm>
#include <numeric>
#include <optional>
#include <string>
#include <vector>

#include "common/random.h"
#include "engine/checks/cached_passes.h"
#include "engine/checks/exercise.h"
#include "engine/ops/delta_net.h"
#include "engine/ops/reference/reference_ops.h"

namespace traind::engine {

// Seeded inputs for whole sequences, and the results of attention and of DeltaNet's ops for them.
// It has the sizes of `shapes`, which must outlive it.
class WholeSequences : public SeededMatrices {
 public:
  WholeSequences(Device& device, const TwinShapes& shapes)
      : SeededMatrices(device),
        shapes_(shapes),
        net_(shapes.delta_net),
        unchecked_(device),
        twins_(ReferenceOps(device.kind(), 1)) {
    std::partial_sum(shapes.lengths.begin(), shapes.lengths.end(), std::back_inserter(offsets_));
    all_ = RandomRows(*this, offsets_.back());
    if (net_.key_heads == 0) return;
    const int64_t channels = net_.conv_size();
    taps_ = Matrix::Dense(Random(shapes.weight_dtype, 1, channels * net_.conv_width).data,
                          shapes.weight_dtype, channels, net_.conv_width);
    decay_log_ = Random(shapes.weight_dtype, 1, net_.value_heads);
    decay_bias_ = Random(shapes.weight_dtype, 1, net_.value_heads, 1, -4);
  }

  // By training's ops, all at once.
  WholeSequences& Train(const Ops& ops) {
    if (shapes_.forms.attends) {
      AttentionArgs call = AttentionOf(all_);
      call.host_offsets = offsets_;
      call.offsets = Indices(offsets_);
      ops.Attention(call);
    }
    if (net_.key_heads == 0) return *this;
    ChunkedForest forest(offsets_, {});
    forest.SetDeviceTable(Indices(forest.table()).data);
    ops.ShortConv({all_.mixed, taps_, &forest, all_.convolved});
    const CachedDeltaRuleArgs in = RuleOf(all_);
    ops.DeltaRule(
        {in.q, in.k, in.v, in.b, in.a, in.decay_log, in.decay_bias, in.key_dim, &forest,
         Stale(DType::kF32, in.q.rows, DeltaRuleScratchCols(DeviceKind::kCuda, net_, false)),
         in.out});
    return *this;
  }

  // By the cached ops. The seed decides the pages, the cuts, and which pieces go together.
  WholeSequences& Sample(const Ops& ops, uint64_t seed) {
    seed_ = seed;
    const auto slots = static_cast<int32_t>(shapes_.lengths.size());
    const int64_t pages_each = CeilDiv(std::ranges::max(shapes_.lengths), kPageTokens);
    const std::vector<int32_t> pages = Shuffled(slots * pages_each);
    const DType dtype = shapes_.activation_dtype;
    cache_ = Stale(dtype, std::ssize(pages), kPageTokens * 2 * shapes_.kv_heads * shapes_.head_dim);
    if (net_.key_heads > 0) {
      history_ = Stale(dtype, slots, (net_.conv_width - 1) * net_.conv_size());
      states_ = Stale(DType::kF32, slots, net_.key_dim * net_.value_size());
    }
    for (std::vector<int32_t> cached(slots); cached != shapes_.lengths;) {
      PassSpans batch;
      for (const int32_t slot : Shuffled(slots)) {
        const int32_t count =
            std::min(shapes_.lengths[slot] - cached[slot], Below(2) ? Below(2) : Below(150));
        if (count == 0) continue;
        batch.Add(count, cached[slot], slot,
                  std::span(pages).subspan(slot * pages_each, pages_each));
        cached[slot] += count;
      }
      if (batch.tokens() > 0) Take(ops, batch);
    }
    return *this;
  }

 private:
  struct Rows {
    Matrix heads, mixed, gates, attended, convolved, recalled, log_sums;
  };

  int32_t Below(int64_t bound) { return static_cast<int32_t>((seed_ = Mix(seed_, 0)) % bound); }
  std::vector<int32_t> Shuffled(int64_t count) {
    std::vector<int32_t> order;
    for (int32_t i = 0; i < count; ++i) order.insert(order.begin() + Below(i + 1), i);
    return order;
  }

  Rows RandomRows(SeededMatrices& seeded, int64_t tokens) const {
    const auto rows = [&](int64_t cols, float spread = 1) {
      return seeded.Random(shapes_.activation_dtype, tokens, cols, spread);
    };
    return {rows((shapes_.heads + 2 * shapes_.kv_heads) * shapes_.head_dim, 2),
            rows(net_.conv_size()),
            rows(2 * net_.value_heads, 3),
            rows(shapes_.heads * shapes_.head_dim),
            rows(net_.conv_size()),
            rows(net_.value_size()),
            seeded.Dense(shapes_.heads, tokens)};
  }

  AttentionArgs AttentionOf(const Rows& rows) const {
    const int64_t q = rows.attended.cols, kv = shapes_.kv_heads * shapes_.head_dim;
    return {.q = rows.heads.Cols(0, q),
            .k = rows.heads.Cols(q, kv),
            .v = rows.heads.Cols(q + kv, kv),
            .head_dim = shapes_.head_dim,
            .window = shapes_.window,
            .out = rows.attended,
            .log_sums = rows.log_sums,
            .may_round = shapes_.weight_dtype == DType::kBf16,
            .soft_cap = shapes_.forms.caps_scores ? 1.5f : 0};
  }

  CachedDeltaRuleArgs RuleOf(const Rows& rows) const {
    const int64_t keys = net_.key_size(), heads = net_.value_heads;
    return {rows.mixed.Cols(0, keys),
            rows.mixed.Cols(keys, keys),
            rows.mixed.Cols(2 * keys, net_.value_size()),
            rows.gates.Cols(0, heads),
            rows.gates.Cols(heads, heads),
            decay_log_,
            decay_bias_,
            net_.key_dim,
            rows.recalled};
  }

  void Take(const Ops& ops, const PassSpans& batch) {
    const CachedSpans spans = batch.Place(unchecked_);
    const Rows rows = RandomRows(unchecked_, batch.tokens());
    for (const CachedSpan& span : spans.host) {
      for (const auto input : {&Rows::heads, &Rows::mixed, &Rows::gates}) {
        Copy((all_.*input).Rows(RowOf(span), span.count),
             (rows.*input).Rows(span.first, span.count));
      }
    }
    std::vector<Matrix Rows::*> outputs;
    if (shapes_.forms.attends) {
      ops.CachedAttention({AttentionOf(rows), spans, cache_});
      outputs = {&Rows::attended};
    }
    if (net_.key_heads > 0) {
      ops.CachedShortConv({rows.mixed, taps_, rows.convolved, spans, history_});
      CachedDeltaRuleArgs rule = RuleOf(rows);
      rule.spans = spans;
      rule.states = states_;
      ops.CachedDeltaRule(rule);
      outputs.insert(outputs.end(), {&Rows::convolved, &Rows::recalled});
    }
    for (const CachedSpan& span : spans.host) {
      for (const auto output : outputs) {
        Copy((rows.*output).Rows(span.first, span.count),
             (all_.*output).Rows(RowOf(span), span.count));
      }
      if (!shapes_.forms.attends) continue;
      Copy(rows.log_sums.Cols(span.first, span.count), all_.log_sums.Cols(RowOf(span), span.count));
    }
  }

  int64_t RowOf(const CachedSpan& span) const { return offsets_[span.slot] + span.cached; }
  void Copy(const Matrix& from, const Matrix& to) const {
    if (from.cols > 0) twins_.Copy({from, to});
  }

  const TwinShapes& shapes_;
  const DeltaNetConfig& net_;
  SeededMatrices unchecked_;
  Ops twins_;
  std::vector<int32_t> offsets_ = {0};
  Rows all_;
  Matrix taps_, decay_log_, decay_bias_, cache_, history_, states_;
  uint64_t seed_ = 0;
};

// Where the cached ops of `ops`, at random cuts, differ from the twins of training's ops.
inline std::optional<std::string> DifferencesFromTraining(Device& device, const Ops& ops,
                                                          const TwinShapes& shapes, uint64_t seed) {
  const bool rounds = shapes.activation_dtype == DType::kBf16 || shapes.bf16_products;
  return WholeSequences(device, shapes)
      .Sample(ops, seed)
      .Differences(WholeSequences(device, shapes).Train(ReferenceOps(device.kind(), 1)),
                   rounds ? kBf16Tolerance : kF32Tolerance);
}

}  // namespace traind::engine

#endif  // TRAIND_TESTS_ENGINE_WHOLE_SEQUENCES_H_
